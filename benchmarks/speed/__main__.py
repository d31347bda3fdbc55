"""Measures jars beside its peers in one run, and writes speed.json, speed.md and speed.png.

    python -m benchmarks.speed                          # everything: about 50 minutes on two cores
    python -m benchmarks.speed tasks --only halfcheetah  # the headline ratio: under a minute

Leave the machine otherwise idle. EnvPool and evosax are measured where they are installed, and MuJoCo 4 if
MUJOCO4_PYTHON names a Python that has it.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import parser_for, training
from benchmarks.harness.timing import Result, collect, cores, isolated, launch
from benchmarks.speed import report

TASKS = ("halfcheetah", "hopper", "walker2d", "swimmer", "ant", "humanoid")
# All of Brax's that run on these pipelines.
BRAX = (
    *("ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "inverted_pendulum"),
    *("inverted_double_pendulum", "pusher", "reacher", "walker2d"),
)

Rows = Iterator[tuple[str, Callable[[], Result]]]


def tasks() -> Rows:
    cases = {task: (task, None, None) for task in TASKS}
    cases["halfcheetah, 64x64 MLP"] = "halfcheetah", [64, 64], None
    cases["halfcheetah, 256x256 MLP, rank 1"] = "halfcheetah", [256, 256], 1
    for name, case in cases.items():
        yield (
            name,
            lambda case=case: isolated("speed.cases.against_mujoco", *case, os.environ.get("MUJOCO4_PYTHON")),
        )


def brax() -> Rows:
    def both(*case: str) -> Result:
        theirs = isolated("speed.peers.brax_vmap", *case, devices=len(cores()))
        return {"ours": isolated("speed.cases.brax_lanes", *case), "theirs": theirs}

    for case in ((name, physics) for name in BRAX for physics in ("spring", "positional")):
        yield " ".join(case), lambda case=case: both(*case)


def peers() -> Rows:
    def run(*case: str) -> Callable[[], Result]:
        return lambda: isolated(*case, devices=len(cores()))

    for physics in ("spring", "positional", "generalized", "mjx"):
        yield f"Brax {physics} under vmap", run("speed.peers.brax_vmap", "halfcheetah", physics)
    yield "Brax's ARS trainer, spring", run("speed.peers.brax_ars", "halfcheetah")
    if importlib.util.find_spec("evosax"):
        yield "evosax ARS, Brax spring", run("speed.peers.evosax_ars", "halfcheetah")
    if importlib.util.find_spec("envpool"):
        yield "EnvPool", run("speed.peers.envpool_steps", "HalfCheetah-v4")


def population() -> Rows:
    for size in (16, 64, 256, 512, 1024, 4096, 5120, 16384):
        yield str(size), lambda size=size: isolated("speed.cases.at_population", size)
    yield "4096, horizon 10,000", lambda: isolated("speed.cases.at_population", 4096, 10_000)
    yield "1024, 1000x1000 MLP, rank 1", lambda: isolated("speed.cases.a_million_parameters")


def scale() -> Rows:
    for size in 640, 16000:
        yield str(size), lambda size=size: isolated("speed.cases.against_a_tenth", size)


def threads() -> Rows:
    for count in sorted({2**power for power in range(1, len(cores()).bit_length())} | {len(cores())}):
        yield str(count), lambda count=count: isolated("speed.cases.on_threads", count)


def sharing() -> Rows:
    def at_once(runs: int) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            results = [
                collect(run)
                for run in [launch("speed.cases.beside_another", folder, runs) for _ in range(runs)]
            ]
        return min(results, key=lambda result: result.get("speed", {}).get("median", 0))

    yield "one run alone", lambda: at_once(1)
    yield "the slower of two at once", lambda: at_once(2)


def endings() -> Rows:
    yield "halfcheetah", lambda: isolated("speed.cases.early_endings")


def startup() -> Rows:
    for task in TASKS:
        yield task, lambda task=task: isolated("speed.cases.start_up", task)
    wide = "halfcheetah", "--policy=mlp", "--policy-options={hidden: [512, 512]}", "--horizon=100"
    yield "halfcheetah, 512x512 MLP", lambda: isolated("speed.cases.start_up", *wide)
    yield "halfcheetah, 512x512 MLP, rank 1", lambda: isolated("speed.cases.start_up", *wide, "--rank=1")


def commands() -> Rows:
    def importing() -> Result:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import jax"], check=True)
        return {"seconds": time.perf_counter() - began}

    def preset() -> Result:
        with tempfile.TemporaryDirectory() as folder:
            return {"seconds": training.train(Path(folder), "halfcheetah", cold=True).seconds}

    yield "import jax", importing
    yield "jars train halfcheetah", preset


def products() -> Rows:
    yield "halfcheetah, 256x256 MLP", lambda: isolated("speed.peers.matrix_products", [17, 256, 256, 6])


SECTIONS = {
    section.__name__: section
    for section in (
        tasks,
        products,
        brax,
        peers,
        population,
        scale,
        threads,
        sharing,
        endings,
        startup,
        commands,
    )
}


def main() -> None:
    parser = parser_for("speed", __doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default all"
    )
    parser.add_argument("--only", nargs="+", metavar="ROW", help="measure just the rows with these names")
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="earlier rows in it are kept")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}; choose from {', '.join(SECTIONS)}")

    options.out.mkdir(parents=True, exist_ok=True)
    file, machine = options.out / "speed.json", isolated("harness.timing.machine")
    results = json.loads(file.read_text()) if file.exists() else {"machine": machine}
    if results["machine"] != machine:
        parser.error(f"{file} is from other hardware or versions; choose another --out")
    for section in options.sections or SECTIONS:
        for name, measure in SECTIONS[section]():
            if options.only is None or name in options.only:
                print(f"{section}: {name}", flush=True)
                results.setdefault(section, {})[name] = measure()
                file.write_text(json.dumps(results, indent=1) + "\n")
    (options.out / "speed.md").write_text(text := report.markdown(results), "utf-8")
    report.plot(results, options.out / "speed.png")
    print(f"\n{text}\nWritten to {options.out}")


if __name__ == "__main__":
    main()
