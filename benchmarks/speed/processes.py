"""Two one-core processes against one, through the training command, and the bytes that they exchange.

    python -m benchmarks.speed.processes [--task TASK] [--population N] [--generations N] [--repeats N]

It needs Linux and two idle cores. The processes talk over loopback.
"""

import functools
import json
import math
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import parser_for, timing
from benchmarks.harness.timing import Result

_COLLECTIVES = "all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute|collective-broadcast|send"


def collectives(program: str) -> list[tuple[str, int]]:
    """Each operation of a compiled program that crosses devices, with the bytes of its result."""
    found = re.findall(rf" = (.*?) ({_COLLECTIVES})(?:-start)?\(", program)

    def size(types: str) -> int:
        arrays = re.findall(r"[a-z]+?(\d*)\[([\d,]*)\]", types)
        return sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays
        )

    return [(kind, size(types)) for types, kind in found]


def exchanged(task: str, population: int) -> Result:
    """What each device holds after a generation's gathers, read from the compiled step."""
    import jax

    import jars

    mesh = jax.sharding.Mesh(jax.devices(), ("population",))
    strategy = jars.ars(num_directions=population // 2)
    search = jars.policy_search(jars.make(task), jars.linear(), strategy, mesh=mesh)
    step, _ = timing.compiled(search.step, jax.eval_shape(search.init, jax.random.key(0)))
    crossing = collectives(step.as_text())
    return {"gathers": len(crossing), "bytes": sum(size for _, size in crossing)}


def generation_seconds(cores: list[int], task: str, population: int, generations: int, *flags: str) -> float:
    """The mean over a run with one process held to each of these cores."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "jars.train", task, "--out", folder, "--no-report", *flags]
        command += [
            f"--population-size={population}",
            f"--iterations={generations + 1}",
            "--eval-every=1000000",
        ]
        command += [f"--coordinator={coordinator}", f"--num-processes={len(cores)}"]
        processes = [
            subprocess.Popen(
                [*command, f"--process-id={index}"],
                stdout=subprocess.DEVNULL,
                env=os.environ | {"JAX_PLATFORMS": "cpu"},
                preexec_fn=functools.partial(os.sched_setaffinity, 0, [core]),
            )
            for index, core in enumerate(cores)
        ]
        if any([process.wait() for process in processes]):  # noqa: C419
            raise SystemExit("training failed")
        first, *_, last = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return (last["seconds"] - first["seconds"]) / generations


def main() -> None:
    parser = parser_for("speed.processes", __doc__)
    parser.add_argument("--task", default="halfcheetah")
    parser.add_argument("--population", type=int, default=512)
    parser.add_argument("--generations", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if len(timing.cores()) < 2:
        raise SystemExit("this needs two cores")

    case, efficiencies = (options.task, options.population, options.generations), []
    cores = timing.cores()[:2]
    for _ in range(options.repeats):
        # Virtual cores can differ in speed, so one process runs on each in turn.
        alone, two = [generation_seconds([core], *case) for core in cores], generation_seconds(cores, *case)
        efficiencies.append(statistics.mean(alone) / (2 * two))
        times = "{:.3f} s or {:.3f} s in one process, {:.3f} s in two".format(*alone, two)
        print(f"A generation: {times}: {efficiencies[-1]:.1%}", flush=True)
    print(f"Efficiency: {statistics.median(efficiencies):.1%}")
    # With episodes of one step, what is left is the exchange, the update and the log.
    idle = [generation_seconds(cores[:count], *case[:2], 300, "--horizon=1") for count in (1, 2)]
    print(f"With one-step episodes: {1e3 * idle[0]:.2f} ms in one process, {1e3 * idle[1]:.2f} ms in two")
    crossing = timing.isolated("speed.processes.exchanged", *case[:2], devices=2)
    print(f"Exchanged a generation: {crossing}")


if __name__ == "__main__":
    main()
