"""How soon a task is learned with each size of population, on the first device that JAX finds.

    python -m benchmarks.learning.populations "ant --strategy ppo" "ant --strategy ppo --population-size 1024"

Each argument is what `jars train` would be given. The runs compile side by side, and train one at a time.
The table has the best evaluation so far, after some shares of --seconds, and then the return on MuJoCo C.
"""

import shlex
from collections.abc import Iterator

from benchmarks.harness import parser_for, timing, turns
from benchmarks.harness.timing import Result

_SHARES = (0.125, 0.25, 0.5, 1)
_SECONDS_TO_COMPILE = 240


def trained(arguments: list[str], seconds: float) -> Iterator[Result]:
    from jars.cli import flags
    from jars.machines.process_group import ProcessGroup
    from jars.runs.evaluate import evaluation
    from jars.runs.train import build, trainer

    job, group = build.job(flags.read([*arguments, f"--max-seconds={seconds}"]).config), ProcessGroup()
    progress = trainer.start(job.search, job.key, None)
    # The first run of a program loads it.
    (engine := job.trainer(progress, group)).evaluate(engine.step(progress))
    turns.wait_for_turn()
    engine, best = job.trainer(progress, group), {}
    while progress.line["seconds"] < seconds:
        progress = engine.advance(progress)
        best[progress.line["seconds"]] = progress.best and progress.best.evaluation.score
    progress = engine.evaluate(progress)
    scores = [[None, *(x for when, x in best.items() if when <= share * seconds)][-1] for share in _SHARES]
    rates = [progress.line[name] / progress.line["seconds"] for name in ("iteration", "env_steps")]
    worlds = job.config.members * job.config.searches_at_once
    yield {"cells": [worlds, *rates, *scores[:-1], progress.best.evaluation.score]}
    found = evaluation.on_mujoco(job.config, job.env, engine.policy(progress))
    yield {"cells": [found and found["mean_return"]]}


def _cell(x: float | None) -> str:
    return "" if x is None else f"{x:.3g}" if abs(x) < 100 else f"{x:,.0f}"


def main(argv: list[str] | None = None) -> None:
    parser = parser_for("learning.populations", __doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--seconds", type=float, default=16, help="of training in each run, up to 30")
    parser.add_argument("--workers", type=int, default=len(timing.cores()))
    options = parser.parse_args(argv)
    name = "benchmarks.learning.populations.trained"
    cases = {turns.Case(name, [shlex.split(run), options.seconds], 2): run for run in options.runs}
    times = [f"{share * options.seconds:g} s" for share in _SHARES]
    print(f"| Run | Worlds | Generations/s | Steps/s | {' | '.join(times)} | MuJoCo C |")
    print("|---" + "|--:" * (len(times) + 4) + "|", flush=True)
    rows = {case: [run] for case, run in cases.items()}
    allowed = len(cases) * (options.seconds + _SECONDS_TO_COMPILE)
    for case, row, result in turns.run(list(cases), options.workers, allowed):
        rows[case] += map(_cell, result.get("cells", ()))
        if row:
            print(f"| {' | '.join(rows[case])} | {result.get('failed', '')}".rstrip(), flush=True)


if __name__ == "__main__":
    main()
