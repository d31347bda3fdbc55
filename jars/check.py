"""`python -m jars.check MODEL`: says whether a physics takes a model, and how well it agrees with MuJoCo."""

import sys
from collections.abc import Sequence

import numpy as np

from jars._base import declared
from jars._base.terminal import say, waiting
from jars.cli.command import Parser, command, flag_type
from jars.envs.robot import engines, models
from jars.errors import JarsError
from jars.runs.evaluate import agreement
from jars.settings import values

_SOLVERS = ("PGS", "CG", "Newton")


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars check`, and returns 0 if the model agrees, 1 if it does not, and 2 if it is refused."""
    parser = Parser(prog="jars check", description="Holds one step of a model against MuJoCo C.")
    add = parser.add_argument
    add("model", metavar="MODEL", help="an MJCF, URDF or MJB file")
    add("--physics", choices=("native", "mjx"), type=str.lower, default="native", help="default: native")
    add("--states", type=flag_type(declared.count(1, 100_000)), default=500, metavar="N", help="default: 500")
    add("--seed", type=flag_type(declared.SEED), default=0, metavar="N", help="default: 0")
    add(
        "--simplify",
        type=flag_type(declared.Kind(read=values.names)),
        default=(),
        metavar="WAYS",
        help="as for jars train",
    )
    arguments = parser.read(argv)
    if arguments.simplify and arguments.physics != "native":
        raise JarsError("--simplify needs native physics")
    model = models.load(arguments.model)
    with waiting("compiling and comparing"):
        found = agreement.measure(
            model,
            arguments.physics,
            states=arguments.states,
            seed=arguments.seed,
            simplify=arguments.simplify,
        )

    agrees, precision = found.typical < agreement.BAR, "float64" if found.in_float64 else "float32"
    verdict = "agrees" if agrees else "DIFFERS"
    say(f"{arguments.model} on {arguments.physics} physics, in {precision}: {verdict}")
    say(
        f"The change in one step, from {arguments.states:,} states with {found.contacts:.1f} contacts on "
        f"average: {agreement.SHARE:.0%} within {found.typical:.0e} of its size, and the worst "
        f"{found.errors.max():.0e}. The bar is {agreement.BAR:.0e}."
    )
    if found.ties:
        say(
            f"In {found.ties:,} states the difference is only a tie, as between contacts, and does not "
            "count: MuJoCo's own answers from starts within rounding lie on both sides of it."
        )
    if found.within_tolerance:
        say(
            f"In {found.within_tolerance:,} states the difference is only what MuJoCo's default tolerance "
            "leaves unsolved, and does not count."
        )
    if found.stopped_short:
        options = model.opt
        say(
            f"In {found.stopped_short:,} states jars has the converged answer, and MuJoCo's "
            f"{_SOLVERS[options.solver]} solver stops short of it, at iterations={options.iterations} or "
            f"tolerance={options.tolerance:g}. Use --physics mujoco, or let the model's solver converge."
        )
    if found.sensor_errors is not None:
        typical = np.quantile(found.sensor_errors, agreement.SHARE, method="lower")
        say(f"Sensors: {agreement.SHARE:.0%} within {typical:.0e}.")
    if lacking := ", ".join(dict.fromkeys(engines.lacking_sensors(arguments.physics, model).values())):
        say(f"It lacks these sensors, so the others are read by name only: {lacking}.")
    if found.overflowed:
        say(f'Contacts overflowed in {found.overflowed:,} states; <size nconmax="20000"/> makes room.')
    if found.unsolved:
        say(f"The solver reached its cap in {found.unsolved:,} states.")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
