"""Runs a saved policy on a task."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jars import names, rollout
from jars.actor import Actor
from jars.envs import fingerprint
from jars.envs.robot.task import Task
from jars.envs.spec import spec_of
from jars.errors import JarsError, check_count, warn
from jars.files import export, policy_file
from jars.files.folder import CONFIG
from jars.files.scores import Evaluation, outcome_means
from jars.machines import memory
from jars.population import Scores, evaluator_for, scores_of
from jars.runs import compatibility, failures, provenance
from jars.settings import resolve, sources
from jars.settings.config import Config
from jars.types import Env

# What every result has. The environment's outcomes come beside these.
KEYS = ("task", "physics", "mean_return", "std_return", "diverged", "returns")

# Past this, unrolling a policy into a kernel takes longer than the episodes of an evaluation do.
_LARGE_POLICY_BYTES = 4 * 8192


class Trial(NamedTuple):
    """A policy, and a task that it fits."""

    actor: Actor
    env: Env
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
) -> Trial:
    """What is not given comes from the file, as far as the task is the one that it was trained on."""
    path = path.expanduser()
    actor = policy_file.load(path)
    return _trial(
        actor, path, names.task_name(task or _recorded_task(path, actor)), physics, horizon, task_options
    )


def _trial(
    actor: Actor,
    path: Path | None,
    task: str,
    physics: str | None,
    horizon: int | None,
    task_options: dict[str, Any] | None,
) -> Trial:
    saved, task_options = actor.origin, resolve.task_options(task, task_options or {})
    same_task = task == saved.task
    same_suite = names.family(task) == names.family(saved.task or "") == "playground"
    stored = saved.physics if same_task or same_suite else None
    physics = physics or stored
    physics = names.physics_name(physics) if physics else names.default_physics(task)
    options = saved.task_options if _shares_options(task, saved.task or "") else None
    if saved.task_options and options is None and not task_options:
        warn(f"{task} runs without the task_options of training ({', '.join(saved.task_options)})")
    # The other physics run the model as it was written.
    simplify = saved.simplify if same_task and physics == "native" else ()
    env = names.make_with(task, {**(options or {}), **task_options}, physics=physics, simplify=simplify)
    compatibility.check(actor.controller, env, str(path or "the policy"), task)
    horizon = (
        horizon
        or (saved.horizon if same_task and "max_episode_steps" not in task_options else None)
        or spec_of(env).horizon
    )
    check_count("horizon", horizon)
    check_count("action_repeat", saved.action_repeat)
    change = None
    # A project's folder may have moved since. Brax's pipelines have models of their own.
    same_physics = physics == saved.physics or {physics, saved.physics} <= {*names.MUJOCO_PHYSICS}
    if Path(task).name == Path(saved.task or "").name and same_physics:
        then = saved.model
        if path and not then:
            then = provenance.model_of_old_run(path if path.is_dir() else path.parent)
        change = fingerprint.change(then, fingerprint.of(env))
    change = change or fingerprint.rewiring(saved.wiring, spec_of(env).wiring)
    return Trial(actor, env, task, physics, horizon, saved.action_repeat, change)  # type: ignore[arg-type]


@failures.explained()
def score(trial: Trial, episodes: int, seed: int) -> dict[str, Any]:
    """The result as strict JSON's types. An episode that diverged has the return None."""
    controller = trial.actor.controller
    memory.check(f"{episodes:,} episodes", episodes * memory.episode_bytes(controller), "lower --episodes")
    is_large = memory.size_of(trial.actor.params) > _LARGE_POLICY_BYTES
    evaluator: Any = rollout.one_policy_evaluator if is_large and spec_of(trial.env).is_jax else evaluator_for
    run = evaluator(trial.env, controller, action_repeat=trial.action_repeat)

    # The policy is an argument, so that every policy of a task shares one cached kernel.
    @jax.jit
    def play(params: Any, scaling: Any, seed: jax.Array) -> Scores:
        actor = Actor(controller, params, scaling)
        return scores_of(run, actor, jax.random.key(seed), episodes, trial.horizon, shortfalls=True)

    return summary(trial, play(trial.actor.params, trial.actor.scaling, np.uint32(seed)))


def on_mujoco(config: Config, env: Env, actor: Actor) -> dict[str, Any] | None:
    """The result on MuJoCo C, of a policy that was trained on the native physics."""
    spec = spec_of(env)
    if spec.on_mujoco is None:
        return None
    # A share of falls needs many episodes. Otherwise a few keep the end of a run quick.
    episodes = min(config.eval_episodes, 32 if spec.outcomes else 4)
    horizon = config.horizon or spec.horizon
    try:
        trial = Trial(actor, spec.on_mujoco(), config.task, "mujoco", horizon, actor.origin.action_repeat)
        return score(trial, episodes, config.seed)
    except JarsError as error:
        warn(f"there is no score on MuJoCo C: {error}")
        return None


def summary(trial: Trial, scores: Scores) -> dict[str, Any]:
    """The mean, the deviation and the outcomes of some episodes, as strict JSON's types."""
    returns = np.asarray(scores.returns, np.float64)
    found = Evaluation.of(returns)
    if found.finite_return is None:
        raise JarsError(f"every episode diverged (NaN, infinite or absurd values) on {trial.task}")
    outcomes = dict(scores.outcomes)
    counts = {name: int(np.nansum(outcomes.pop(name, 0))) for name in rollout.SHORTFALLS}
    return {
        "task": trial.task,
        "physics": trial.physics,
        "mean_return": None if found.diverged else found.score,
        "std_return": None if found.diverged else float(returns.std()),
        "diverged": found.diverged,
        **outcome_means(returns, outcomes),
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
        env = names.make(env) if isinstance(env, str | Task) else env
        compatibility.check(policy.controller, env, "the policy", "this environment")
        trial = Trial(
            policy, env, "", "", horizon or origin.horizon or spec_of(env).horizon, origin.action_repeat
        )
    elif origin.task is None or names.runs_code(origin.task):
        raise JarsError("this policy's task is your own, so give it too: jars.save_video(path, policy, env)")
    else:
        trial = _trial(policy, None, origin.task, None, horizon, None)
    if trial.model_change:
        warn(trial.model_change)
    film(trial, file, seed)


def _shares_options(task: str, trained: str) -> bool:
    # A robot's file, or a file of code, may have moved.
    is_moved = names.runs_code(task) and Path(task).name == Path(trained).name
    return task == trained or is_moved or (names.walks(task) and names.walks(trained))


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
