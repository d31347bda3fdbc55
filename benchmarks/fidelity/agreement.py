"""How closely one control step of each task matches Gymnasium, from states that a trained policy visits.

    python -m benchmarks.fidelity.agreement [TASK ...]

A state's error is the largest |difference| / (1 + |value|) over its observation, reward and termination.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

import jars
from benchmarks.harness import in_gymnasium, parser_for
from jars import names

Policy = Callable[[np.ndarray], np.ndarray]


class Visits(NamedTuple):
    qpos: np.ndarray  # [states, nq]
    qvel: np.ndarray  # [states, nv]
    actions: np.ndarray  # [states, nu]
    constraints: np.ndarray  # [states], how many rows MuJoCo had active


def oracle(task: str, *, newton: bool = True) -> Any:
    """Gymnasium's task. Humanoid's file asks for PGS, which stops short of the answer that both seek."""
    env = in_gymnasium.make(task)
    if newton:
        env.unwrapped.model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    return env


def visit(task: str, policy: Policy, states: int = 1000) -> Visits:
    """Short episodes in Gymnasium, with noisy actions. Some only lean one way, into the joint limits."""
    env, rng, rows = oracle(task), np.random.default_rng(0), []
    data, reach = env.unwrapped.data, env.action_space.high
    while len(rows) < states:
        observation, noise = env.reset(seed=len(rows))[0], rng.choice([0.05, 0.3, 1.0])
        lean = reach * rng.normal(size=reach.shape) if rng.random() < 0.25 else None
        for _ in range(min(200, states - len(rows))):
            action = policy(observation) if lean is None else lean
            action = np.float32(action + noise * reach * rng.normal(size=reach.shape))
            rows.append((data.qpos.copy(), data.qvel.copy(), action, data.nefc))
            observation, _, *ends, _ = env.step(action)
            if any(ends):
                break
    return Visits(*map(np.array, zip(*rows, strict=True)))


def gymnasium_step(task: str, visits: Visits, *, newton: bool = True, rounded: bool = False) -> np.ndarray:
    """[states, fields]"""
    env, rows = oracle(task, newton=newton).unwrapped, []
    for qpos, qvel, action, _ in zip(*visits, strict=True):
        env.reset(seed=0)
        env.set_state(*(np.float32(x) if rounded else x for x in (qpos, qvel)))
        observation, reward, terminated, *_ = env.step(action)
        rows.append([*observation, reward, terminated])
    return np.array(rows)


def jars_step(env: Any, visits: Visits) -> np.ndarray:
    """[states, fields]"""
    start = jax.jit(jax.vmap(env.state_at))(np.float32(visits.qpos), np.float32(visits.qvel))
    end = jax.jit(jax.vmap(env.step))(start, visits.actions)
    return np.column_stack([end.obs, end.reward, end.done])


def errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """[states]"""
    return (np.abs(actual - expected) / (1 + np.abs(expected))).max(1)


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    """What 99% of states stay within."""
    return float(np.quantile(errors(actual, expected), 0.99))


def worst_error(task: str, visits: Visits, actual: np.ndarray, expected: np.ndarray) -> float:
    """What all states stay within, allowing each of the worst 1% to start up to 1e-6 away.

    A contact's force jumps as it opens or closes. Where rounding decides that, MuJoCo itself has two answers.
    """
    found, rng = errors(actual, expected), np.random.default_rng(0)
    # Where several contacts are on the edge, the other answer lies only among the nearest starts.
    reach = np.repeat([1e-6, 1e-7], 30)[:, None]
    for state in np.flatnonzero(found > error(actual, expected)):
        near = Visits(*(np.repeat(x[state : state + 1], len(reach), 0) for x in visits))
        near = near._replace(qpos=near.qpos + reach * rng.uniform(-1, 1, near.qpos.shape))
        found[state] = min(found[state], errors(actual[state], gymnasium_step(task, near)).min())
    return float(found.max())


def briefly_trained(env: Any, steps: float = 3e5) -> Any:
    """A policy that moves."""
    strategy = jars.ars(num_directions=16, num_top=8, step_size=0.02, noise_std=0.02)
    search = jars.policy_search(
        env, jars.linear(), strategy, horizon=min(env.horizon, 200), starts="paired", strict=True
    )
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)
    while steps > 0:
        state, info = step(state)
        steps -= int(info.env_steps)
    return search, state


def main() -> None:
    parser = parser_for("fidelity.agreement", __doc__)
    parser.add_argument("tasks", nargs="*", default=names.GYMNASIUM_TASKS, type=names.task_name)
    tasks = parser.parse_args().tasks
    print("| Task | jars | Its worst state | MuJoCo from float32 states | jars against PGS | Active rows |")
    print("|---|--:|--:|--:|--:|--:|")
    for task in tasks:
        env = jars.make(task)
        search, state = briefly_trained(env)
        visits = visit(task, search.policy(state))
        ours, exact = jars_step(env, visits), gymnasium_step(task, visits)
        cells = [
            f"{error(ours, exact):.0e}",
            f"{worst_error(task, visits, ours, exact):.0e}",
            f"{error(gymnasium_step(task, visits, rounded=True), exact):.0e}",
            "",
        ]
        if env.mj_model.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
            cells[3] = f"{error(ours, gymnasium_step(task, visits, newton=False)):.0e}"
        print(f"| {task} | {' | '.join(cells)} | {visits.constraints.mean():.1f} |", flush=True)


if __name__ == "__main__":
    main()
