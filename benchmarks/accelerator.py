"""Agreement with MuJoCo C, then control steps a second beside the peers, on the first device that JAX finds.

    python -m benchmarks.accelerator [--tasks TASK ...] [--engines NAME ...] [--populations N ...]

The kernel, our vmap, Brax's spring pipeline and MJX each run whole generations of an untrained linear policy,
in which no episode ends early. MuJoCo Warp steps the same model under random controls, with no policy.
Cases compile side by side, and are paused while another is timed. The command keeps to --seconds, and a row
that it has no time for says so. The status is 1 unless every task was shown to agree.
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.harness import parser_for, timing, turns
from benchmarks.harness.timing import Result

# On the error that `agreement.error` defines. TF32, with its 10-bit mantissa, would not meet it.
TOLERANCE = 1e-3

# After a run of this many seconds, larger populations would take the other cases' time.
_TOO_SLOW = 4.0

# Each engine's title, and the package that it needs.
ENGINES = {
    "kernel": ("jars, kernel", "jars"),
    "vmap": ("jars, vmap", "jars"),
    "spring": ("Brax spring", "brax"),
    "mjx": ("MJX", "mujoco"),
    "warp": ("MuJoCo Warp", "mujoco_warp"),
}

Work = Callable[[], int]  # runs, waits, and returns the number of control steps


def machine() -> Iterator[Result]:
    yield timing.machine()


def agrees(task: str) -> Iterator[Result]:
    """One control step by the path that training takes, from the states that random actions visit."""
    import numpy as np

    import jars
    from benchmarks.fidelity import agreement
    from jars.kernels import paths

    env = jars.make(task)
    visits = agreement.visit(task, lambda observation: np.zeros(env.action_size), 256)
    with paths.recorded() as record:
        ours = agreement.jars_step(env, visits)
    path = min(record.kernels) if record.kernels and not record.reasons else "vmap"
    yield {"error": agreement.error(ours, agreement.gymnasium_step(task, visits)), "path": path}


def speeds(task: str, engine: str, populations: list[int], horizon: int) -> Iterator[Result]:
    seconds = 0.0
    for population in populations:
        if seconds > _TOO_SLOW:
            yield {"failed": f"skipped: a smaller run took {seconds:.0f} s"}
            continue
        work = (
            _warp(task, population, horizon)
            if engine == "warp"
            else _generation(task, engine, population, horizon)
        )
        turns.wait_for_turn()
        start = time.perf_counter()
        steps, seconds = work(), time.perf_counter() - start
        # A first run also loads code onto the device, so only a long one stands by itself.
        if seconds > _TOO_SLOW:
            yield {"speed": steps / seconds}
        else:
            yield {
                "speed": timing.summary([timing.rate(work) for _ in range(1 if seconds > 1 else 3)])["median"]
            }


class _Endless:
    """An environment whose episodes last to the horizon, so that every engine does the same work."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def step(self, state: Any, action: Any) -> Any:
        return self._env.step(state, action).replace(done=state.done)


def _generation(task: str, engine: str, population: int, horizon: int) -> Work:
    import jars
    from benchmarks.speed import cases
    from jars.kernels import paths

    physics = engine if engine in ("spring", "mjx") else "native"
    env = _Endless(jars.make(task, physics=physics, lanes=engine == "kernel"))
    with paths.recorded() as record:
        work = cases.Generation(env, task, population, horizon=horizon, strict=engine == "kernel")
    if engine == "kernel" and not record.kernels:
        raise RuntimeError("there is no kernel for this device")
    return work


def _warp(task: str, population: int, horizon: int) -> Work:
    import mujoco
    import mujoco_warp
    import numpy as np
    import warp

    import jars

    env = jars.make(task, physics="mujoco")
    mj_model, start = env.mj_model, mujoco.MjData(env.mj_model)
    mj_model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    model, data = mujoco_warp.put_model(mj_model), mujoco_warp.put_data(mj_model, start, nworld=population)
    shape, rng = (population, mj_model.nu), np.random.default_rng(0)
    controls = [warp.array(rng.uniform(*mj_model.actuator_ctrlrange.T, shape), float) for _ in range(8)]

    def control_step() -> None:
        for _ in range(env.task.frame_skip):
            mujoco_warp.step(model, data)

    control_step()
    graph = None
    if warp.get_device().is_cuda:
        with warp.ScopedCapture() as capture:
            control_step()
        graph = capture.graph

    def work() -> int:
        mujoco_warp.reset_data(model, data)
        for step in range(horizon):
            warp.copy(data.ctrl, controls[step % len(controls)])
            control_step() if graph is None else warp.capture_launch(graph)
        warp.synchronize()
        return population * horizon

    # Whatever is compiled at first use is compiled before the turn.
    mujoco_warp.reset_data(model, data)
    warp.synchronize()
    return work


def _verdict(result: Result) -> str:
    if "failed" in result:
        return result["failed"]
    if "error" in result:
        verdict = "agrees" if result["error"] < TOLERANCE else "DIFFERS"
        return f"error {result['error']:.0e} by {result['path']}: {verdict}"
    if "speed" in result:
        return f"{result['speed']:,.0f} steps/s"
    return (
        f"{result['device']} ({result['backend']}), {result['cores']} cores, jax {result['versions']['jax']}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("accelerator", __doc__)
    add = parser.add_argument
    add("--seconds", type=float, default=460)
    add("--tasks", nargs="+", default=["halfcheetah", "ant", "humanoid"])
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    add("--populations", nargs="+", type=int, default=[1024, 8192, 32768, 131072])
    add("--horizon", type=int, default=50)
    add("--workers", type=int, default=len(timing.cores()), help="lower it if the GPU runs out of memory")
    return parser


def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    populations = sorted(options.populations)
    print("| Task | Case | Population | Result |\n|---|---|--:|---|", flush=True)

    checks = {task: turns.Case("benchmarks.accelerator.agrees", [task], 1) for task in options.tasks}
    titles = {turns.Case("benchmarks.accelerator.machine", [], 1): [" | Device | "]}
    titles |= {case: [f"{task} | One step against MuJoCo C | "] for task, case in checks.items()}
    for engine in options.engines:
        title, package = ENGINES[engine]
        if importlib.util.find_spec(package) is None:
            print(f"| | {title} | | not installed |", flush=True)
            continue
        for task, check in checks.items():
            case = turns.Case(
                "benchmarks.accelerator.speeds",
                [task, engine, populations, options.horizon],
                len(populations),
                check,
            )
            titles[case] = [f"{task} | {title} | {size:,}" for size in populations]

    agreed = 0
    for case, row, result in turns.run(list(titles), max(options.workers, 1), options.seconds):
        agreed += result.get("error", TOLERANCE) < TOLERANCE
        print(f"| {titles[case][row]} | {_verdict(result)} |", flush=True)
    return 0 if agreed == len(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
