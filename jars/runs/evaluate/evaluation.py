"""Runs a saved policy on a task."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jars import names
from jars._base import sums
from jars.acting.actor import Actor, Controller
from jars.envs import fingerprint
from jars.envs.environment import Env, Environment, as_environment
from jars.envs.robot.task import Task
from jars.errors import JarsError, check_count, warn
from jars.files import export, policy_file
from jars.files.folder import CONFIG
from jars.files.scores import Evaluation, outcome_means
from jars.machines import memory
from jars.rollout.batch import rollout_of
from jars.rollout.population import Scores, scores_of
from jars.rollout.segment import Behaviour
from jars.runs import compatibility, failures
from jars.settings import resolve, sources
from jars.settings.config import Config

# What every result has. The environment's outcomes come beside these.
KEYS = ("task", "physics", "mean_return", "std_return", "diverged", "returns")

TROUBLED_EPISODES = 16
# For a few episodes in which MuJoCo does the work, optimizing the rest would take longer than it saves.
_AROUND_MUJOCO = {"xla_backend_optimization_level": 0}

# Past this, unrolling a policy into a kernel takes longer than the episodes of an evaluation do.
_LARGE_POLICY_BYTES = 4 * 8192
_BATCH_BYTES = 2**28
# For an episode's return, in arrays, as Python's number and as text.
_RESULT_BYTES = 100


class Trial(NamedTuple):
    """A policy, and a task that it fits."""

    actor: Actor
    env: Environment
    task: str
    physics: str | None
    horizon: int
    action_repeat: int
    model_change: str | None = None  # how the task's model differs from that of training


def prepare(
    path: Path,
    task: str | None,
    physics: str | None,
    horizon: int | None,
    task_options: dict[str, Any] | None = None,
    *,
    randomize: dict[str, Any] | None = None,
    calm: bool = False,
) -> Trial:
    """What is not given comes from the file, as far as the task is the one that it was trained on.

    If it is `calm`, a walking robot has only the troubles that are given.
    """
    path = path.expanduser()
    actor = policy_file.load(path)
    task = names.task_name(task or _recorded_task(path, actor))
    if calm and names.walks(task):
        none = dict.fromkeys(("push", "noise", "action_delay", "payload", "variation"))
        task_options = {**none, "troubles": 0, **resolve.task_options(task, task_options or {})}
    return _trial(actor, path, task, physics, horizon, task_options, randomize)


def _trial(
    actor: Actor,
    path: Path | None,
    task: str,
    physics: str | None,
    horizon: int | None,
    task_options: dict[str, Any] | None,
    randomize: dict[str, Any] | None = None,
) -> Trial:
    saved, is_given = actor.origin, task_options is not None
    task_options = resolve.task_options(task, task_options or {})
    # A file of code may have moved.
    same_task = task == saved.task or (
        names.runs_code(task) and Path(task).name == Path(saved.task or "").name
    )
    same_suite = names.family(task) == names.family(saved.task or "") == "playground"
    stored = saved.physics if same_task or same_suite else None
    physics = physics or stored
    physics = names.physics_name(physics) if physics else names.default_physics(task)
    is_alike = same_task or (names.walks(task) and names.walks(saved.task or ""))
    options = saved.task_options if is_alike or not is_given else None
    # The other physics run the model as it was written.
    simplify = saved.simplify if same_task and physics == "native" else ()
    try:
        env = names.make_with(
            task, {**(options or {}), **task_options}, physics=physics, simplify=simplify, randomize=randomize
        )
    except JarsError as error:
        if is_alike or not options:
            raise
        raise JarsError(
            f"{error}. The policy was trained with the task_options {', '.join(options)}: "
            'give --task-options in their place, or "{}" for none'
        ) from None
    compatibility.check(actor.controller, env, str(path or "the policy"), task)
    horizon = (
        horizon
        or (saved.horizon if same_task and "max_episode_steps" not in task_options else None)
        or env.horizon
    )
    check_count("horizon", horizon)
    check_count("action_repeat", saved.action_repeat)
    change = None
    # A project's folder may have moved since. Brax's pipelines have models of their own.
    same_physics = physics == saved.physics or {physics, saved.physics} <= {*names.MUJOCO_PHYSICS}
    if Path(task).name == Path(saved.task or "").name and same_physics:
        change = fingerprint.change(saved.model, fingerprint.of(env))
    change = change or fingerprint.rewiring(saved.wiring, env.made_from.wiring)
    return Trial(actor, env, task, physics, horizon, saved.action_repeat, change)  # type: ignore[arg-type]


@failures.explained()
def score(trial: Trial, episodes: int, seed: int, **compiler_options: Any) -> dict[str, Any]:
    """The result as strict JSON's types. An episode that diverged has the return None."""
    controller = trial.actor.controller
    is_shared = memory.size_of(trial.actor.params) > _LARGE_POLICY_BYTES and not trial.env.host
    run = rollout_of(trial.env, controller, trial.action_repeat, one_policy=is_shared).episodes
    size = batch_size(controller, episodes, is_shared=is_shared)

    # The policy is an argument, so that every policy of a task shares one cached kernel.
    @functools.partial(jax.jit, compiler_options=compiler_options or None)
    def play(params: Any, scaling: Any, key: jax.Array) -> Scores:
        return scores_of(run, Behaviour(params, scaling), key, size, trial.horizon)

    key = jax.random.key(np.uint32(seed))
    return summary(
        trial, in_batches(functools.partial(play, trial.actor.params, trial.actor.scaling), key, episodes)
    )


def batch_size(controller: Controller, episodes: int, *, is_shared: bool) -> int:
    """How many episodes to play at once. It is the same on every machine, and so are a seed's episodes."""
    memory.check(f"the result of {episodes:,} episodes", episodes * _RESULT_BYTES, "lower --episodes")
    # A shared policy costs an episode the inputs and outputs of its layers, as factors of rank 1 would.
    each = memory.episode_bytes(controller, 1 if is_shared else None)
    batches = math.ceil(episodes / max(_BATCH_BYTES // each, 1))
    return math.ceil(episodes / batches)


def in_batches(play: Callable[[jax.Array], Scores], key: jax.Array, episodes: int) -> Scores:
    """The scores of so many episodes, from a function that plays a batch of them with a key."""
    batches = [jax.device_get(play(key))]
    for number in range(1, math.ceil(episodes / len(batches[0].returns))):
        # Episode i of the first batch has `fold_in(key, i)`, so these count from the other end.
        batches.append(jax.device_get(play(jax.random.fold_in(key, np.uint32(2**32 - number)))))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *batches)


def on_mujoco(config: Config, env: Environment, actor: Actor) -> dict[str, Any] | None:
    """The result on MuJoCo C, of a policy that was trained on the native physics."""
    if env.simulation.physics != "native" or not env.simulation.on_mujoco:
        return None
    # A share of falls needs many episodes. Otherwise a few keep the end of a run quick.
    episodes = min(config.eval_episodes, 32 if env.outcomes else 4)
    horizon = config.horizon or env.horizon
    try:
        trial = Trial(
            actor, env.simulation.on_mujoco(), config.task, "mujoco", horizon, actor.origin.action_repeat
        )
        return score(trial, episodes, config.seed, **_AROUND_MUJOCO)
    except JarsError as error:
        warn(f"there is no score on MuJoCo C: {error}")
        return None


def under_troubles(env: Environment, actor: Actor, seed: int) -> dict[str, dict[str, Any]]:
    """A walking robot's results on MuJoCo C under each of its troubles, by a few words for each."""
    results: dict[str, dict[str, Any]] = {}
    for words, make in env.simulation.troubles.items():
        trial = Trial(actor, make(), words, "mujoco", env.horizon, actor.origin.action_repeat)
        try:
            results[words] = score(trial, TROUBLED_EPISODES, seed, **_AROUND_MUJOCO)
        except JarsError:  # every episode diverged
            results[words] = {}
    return results


def summary(trial: Trial, scores: Scores) -> dict[str, Any]:
    """The mean, the deviation and the outcomes of some episodes, as strict JSON's types."""
    returns = sums.on_host(scores.returns, scores.remainders)
    found = Evaluation.of(returns)
    if found.finite_return is None:
        raise JarsError(f"every episode diverged (NaN, infinite or absurd values) on {trial.task}")
    counts = {name: int(np.sum(each)) for name, each in scores.shortfalls.items()}
    return {
        "task": trial.task,
        "physics": trial.physics,
        "mean_return": None if found.diverged else found.score,
        "std_return": None if found.diverged else float(returns.std()),
        "diverged": found.diverged,
        **outcome_means(returns, scores.outcomes),
        **{name: count for name, count in counts.items() if count},
        "returns": [value if np.isfinite(value) else None for value in returns.tolist()],
    }


def film(trial: Trial, path: Path, seed: int) -> None:
    """Writes a video of one episode."""
    from jars.viz.video import write_video

    options = {"seed": seed, "horizon": trial.horizon, "action_repeat": trial.action_repeat}
    write_video(path.expanduser(), trial.env, trial.actor, **options)


def save_video(
    path: str | os.PathLike[str],
    policy: Actor,
    env: Env | None = None,
    *,
    seed: int = 0,
    horizon: int | None = None,
) -> None:
    """Films one episode of a trained policy, in real time. It needs no screen.

    Args:
        path: a name that ends in .gif, or with the `video` extra in .mp4.
        policy: such as `result.policy`, or what `jars.load` gave.
        env: from `jars.make`. Default: the task that the policy was trained on, with its options.
        seed: decides the start state.
        horizon: the most steps. Default: as in training.
    """
    from jars.viz import video

    export.check_policy(policy)
    video.check_path(file := Path(path).expanduser())
    check_count("seed", seed, least=0)
    origin = policy.origin
    if env is not None:
        env = names.make(env) if isinstance(env, str | Task) else as_environment(env)
        compatibility.check(policy.controller, env, "the policy", "this environment")
        trial = Trial(policy, env, "", "", horizon or origin.horizon or env.horizon, origin.action_repeat)
    elif origin.task is None or names.runs_code(origin.task):
        raise JarsError("this policy's task is your own, so give it too: jars.save_video(path, policy, env)")
    else:
        trial = _trial(policy, None, origin.task, None, horizon, None)
    if trial.model_change:
        warn(trial.model_change)
    film(trial, file, seed)


def _recorded_task(path: Path, actor: Actor) -> str:
    saved = actor.origin
    if saved.task is None:
        raise JarsError(
            f"{path} does not record its task, so give --task; {compatibility.advice(actor.controller)}"
        )
    if not names.runs_code(saved.task):
        return saved.task
    # A config may name code to run, and a policy file may not.
    if (path / CONFIG).is_file():
        return sources.from_file(path / CONFIG).settings.get("task", "")
    raise JarsError(f"{path} was trained on {saved.task!r}, which is code; to run it, name it with --task")
