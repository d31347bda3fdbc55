"""Native physics on public robots: taken or refused and why, its agreement with MuJoCo C, and its speed.

    python -m benchmarks.fidelity.robots --menagerie FOLDER [--write docs/results/physics.md]
    python -m benchmarks.fidelity.robots FILE...

The first form takes the model of each of Playground's environments, and each scene of a copy of Menagerie.
Each model runs in a process of its own with an empty cache, and each row is printed as it comes.
"""

import argparse
import contextlib
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import jax
import mujoco
import mujoco.rollout
import numpy as np

import jars
from benchmarks.harness import parser_for
from benchmarks.speed import replay, subject
from benchmarks.speed.subject import DIRECTIONS, HORIZON
from jars._base import variables
from jars.envs.robot import models
from jars.rollout.batch import rollout_of
from jars.rollout.segment import Behaviour
from jars.runs.evaluate import agreement

HEAD = "| Model | DoF | Bits | 99% within | Start, s | Steps a second | To MuJoCo |\n|---|" + "--:|" * 6


def seconds(function: Callable[[], object]) -> float:
    """The least of up to five tries within two seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 2:
        began = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return min(times)


def speed(model: mujoco.MjModel) -> str:
    """The seconds to a first generation, control steps a second, and their ratio to MuJoCo's."""
    began, task = time.perf_counter(), subject.task_of(model)
    strategy, search, state = subject.around_the_keyframe(model)
    data, skip, actor, step = (
        subject.at_home(model),
        task.frame_skip,
        search.policy(state),
        jax.jit(search.step),
    )
    steps = int(step(state)[1].env_steps)
    start = time.perf_counter() - began

    # MuJoCo C plays such a population once, for controls that it can then replay at its full speed.
    members = strategy.ask(jax.random.key(1), state.learner)[0]
    in_mujoco = jars.make(task, physics="mujoco")
    record = rollout_of(in_mujoco, actor.controller, recorded_steps=HORIZON).episodes
    few, count = Behaviour(jax.tree.map(lambda x: x[::4], members), actor.scaling), DIRECTIONS // 2
    played = jax.jit(record)(few, np.zeros((count, 2), np.uint32), np.full(count, HORIZON, np.int32))
    controls = np.repeat(np.float64(played.recording.actions), skip, axis=1)
    first = replay.state_of(model, data)
    copies = [mujoco.MjData(model) for _ in range(variables.cores())]
    with models.quiet(), mujoco.rollout.Rollout(nthread=len(copies)) as pool:
        theirs = len(controls) * HORIZON / seconds(lambda: pool.rollout(model, copies, first, controls))
    ours = steps / seconds(lambda: step(state))
    return f"{start:.0f} | {float(f'{ours:.2g}'):,.0f} | {ours / theirs:.0f}x"


def cells(path: Path) -> str:
    """A row of the table, less the model's name."""
    try:
        timed = speed(model := models.load(path))
        found = agreement.measure(model)
    except jars.JarsError as error:
        lacking = str(error).partition("; use")[0].removeprefix("native physics does not support ")
        return f"Refused: {lacking} ||||||"
    mark = " (differs)" * (found.typical >= agreement.BAR)
    return f"{model.nv} | {32 << found.in_float64} | {found.typical:.0e}{mark} | {timed} |"


def of_playground(menagerie: Path) -> Iterator[tuple[str, mujoco.MjModel]]:
    """Each environment's own model, with the changes that its code makes."""
    from mujoco import mjx
    from mujoco_playground import registry
    from mujoco_playground._src import mjx_env

    mjx_env.MENAGERIE_PATH = mjx_env.epath.Path(menagerie)
    for name in registry.ALL_ENVS:
        with (
            models.quiet(),
            mock.patch.object(mjx, "put_model", side_effect=InterruptedError) as put_model,
            # Its Reachers cannot read a version with two digits.
            mock.patch.object(mujoco, "__version__", "3.9.0"),
            contextlib.suppress(InterruptedError),
        ):
            registry.load(name)
        yield name, put_model.call_args.args[0]


def gathered(menagerie: Path, scratch: Path) -> dict[Path, list[str]]:
    """Model files, each with the names that share it."""
    files = defaultdict(list)
    for name, model in of_playground(menagerie):
        content = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, content)
        (path := scratch / f"{hashlib.sha256(content).hexdigest()}.mjb").write_bytes(content)
        files[path].append(name)
    return files | {path: [path.parent.name] for path in sorted(menagerie.glob("*/scene.xml"))}


def main() -> None:
    parser = parser_for("fidelity.robots", __doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--menagerie", type=Path)
    parser.add_argument("--write", type=Path, help="a page whose table of robots is replaced")
    parser.add_argument("--cells", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.cells:
        return print(cells(*arguments.files))
    print(table := HEAD)
    with tempfile.TemporaryDirectory() as scratch:
        files = (
            gathered(arguments.menagerie.resolve(strict=True), Path(scratch)) if arguments.menagerie else {}
        )
        for path, names in (files | {path: [path.stem] for path in arguments.files}).items():
            environment = os.environ | {"JARS_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
            command = [sys.executable, "-m", "benchmarks.fidelity.robots", "--cells", path]
            found = subprocess.run(
                command, env=environment, stdout=subprocess.PIPE, text=True, check=True
            ).stdout
            print(row := f"| {', '.join(names)} | {found.strip()}", flush=True)
            table += "\n" + row
    if arguments.write:
        page = arguments.write.read_text("utf-8")
        arguments.write.write_text(re.sub(re.escape(HEAD) + r"(\n\|.*)*", lambda _: table, page), "utf-8")


if __name__ == "__main__":
    main()
