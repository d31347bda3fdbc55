"""From a config to a search. Everything that can be refused is refused here, before anything compiles."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jars import names
from jars._base.types import PyTree
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.envs.environment import Environment
from jars.errors import JarsError, warn
from jars.files import checkpoint, policy_file
from jars.files.checkpoint import Progress
from jars.games import self_play
from jars.machines import hardware, memory
from jars.machines.process_group import ProcessGroup
from jars.runs import compatibility, opponent
from jars.runs.train import inputs, sizing
from jars.runs.train.pace import Pace
from jars.runs.train.trainer import Program, Trainer
from jars.search.evolution import Search, policy_search
from jars.search.race import race
from jars.settings import factories, methods, resolve
from jars.settings.config import SETTINGS, Config
from jars.settings.decay import Countdown
from jars.settings.opponents import POOL
from jars.spaces.maps import OutputMap

_KEY = jax.ShapeDtypeStruct((2,), "uint32")


class Job(NamedTuple):
    """All that a run trains with."""

    config: Config  # with the task's own horizon, shift and opponent filled in, and sized for the devices
    env: Environment
    search: Search
    population_size: int  # of all the entrants that step at once
    mesh: Mesh | None  # None on one device
    start: Callable[..., Actor | None]  # loads, once, the policy that `init_from` names, or a copy of it
    digests: dict[str, str]  # of the files that the config names, as they were read; `start` adds its own
    countdown: Countdown | None  # where the schedules follow a budget
    compiled: list[Program]  # empty at first, and shared by the jobs of several seeds

    @property
    def key(self) -> jax.Array:
        """The key of the run's seed."""
        return jax.random.key(np.uint32(self.config.seed))

    def trainer(self, progress: Progress, group: ProcessGroup) -> Trainer:
        """Compiles the search for states like this one, unless that has been done, and starts the clock."""
        config, countdown = self.config, self.countdown
        if not self.compiled:
            program = Program(self.search, progress.state, config.eval_episodes, self.mesh, countdown)
            # The estimates knew nothing of the environment's own state.
            memory.check("a generation", memory.peak_bytes(program.step), _advice(config))
            memory.check("an evaluation", memory.peak_bytes(program.score), "lower eval_episodes")
            self.compiled.append(program)
        # Compilation takes no seconds, in this process or in another.
        group.wait()
        pace = Pace(config, group) if countdown else None
        return Trainer(self.compiled[0], progress, self.key, config.eval_every, pace)

    def path(self) -> str:
        """The name of the way that a generation's episodes run, once the search has been compiled."""
        if self.env.host:
            return "worker processes"
        program = self.compiled[0]
        if not program.kernels:
            return "vmap"
        whole = hardware.wants_lanes(self.env, strict=self.config.strict)
        whole &= methods.strategy(self.config.strategy).scales_with_devices
        return (
            min(program.kernels) if whole and not program.fell_back else "vmap, around a kernel for each step"
        )

    def restore(self, path: Path, content: bytes | None = None) -> Progress:
        """Loads a checkpoint of this job, from `content` if that is given and else from `path`."""

        def first(output_map: OutputMap) -> tuple[PyTree, Scaling]:
            key = jax.random.key(0)
            actor = self.search.policy(self.search.init(key))
            # The stored parameters mean what they did only under the stored map, which a start passes on.
            start = dataclasses.replace(actor, controller=actor.controller.with_map(output_map))
            return self.search.init(key, start), actor.scaling

        check = functools.partial(resolve.check_same_run, path, wanted=self.config)
        return checkpoint.load(path, check, functools.partial(jax.eval_shape, first), content)


def job(config: Config, *, resume: bool = False) -> Job:
    """Builds the environment and the search that a config describes."""
    config, env = _environment(config)
    shift = env.reward_shift if config.reward_shift is None else config.reward_shift
    config = dataclasses.replace(config, horizon=config.horizon or env.horizon, reward_shift=float(shift))
    config = dataclasses.replace(config, action_repeat=config.action_repeat or env.held_steps)

    if (
        "healthy_reward" in config.task_options
        and config.task in names.TASKS
        and shift > env.reward_shift >= 0
    ):
        warn(f"reward_shift ({shift:g}) is more than this task's survival bonus, so an early fall will pay")

    config, env = opponent.seated(config, env)
    digests, countdown = inputs.of_the_task(config), Countdown() if config.fit_to_budget else None

    policy = factories.policy(config)
    controller = Controller.for_env(env, policy)
    controller.check_size()
    config = sizing.filled(config, env, controller, resume=resume)
    # First, because a strategy's factory may already allocate an entry for each member.
    _check_population(config, env, controller)
    method = methods.strategy(config.strategy)
    if method.scales_with_devices:
        mesh = hardware.mesh_for(env, strict=config.strict)
    else:
        mesh = hardware.one_a_process() if jax.process_count() > 1 else None
    search, size = (_whole_search if method.is_search else _with_strategy)(
        config, env, controller, mesh, countdown
    )
    if config.entrants > 1:
        search = race(
            search,
            entrants=config.entrants,
            turn_iterations=config.turn_iterations,
            side_by_side=config.side_by_side,
        )

    loaded: list[Actor] = []

    def start(copy: Path | None = None) -> Actor | None:
        if config.init_from and not loaded:
            actor = policy_file.load(source := str(copy or config.init_from))
            compatibility.check(actor.controller, env, source, config.task)
            jax.eval_shape(lambda: controller.adopt(actor))
            digests.update(inputs.of_a_policy(inputs.START, source))
            loaded.append(actor)
        return loaded[0] if loaded else None

    # A run that has a checkpoint no longer needs that file.
    if not resume:
        start()
    return Job(config, env, search, size * config.searches_at_once, mesh, start, digests, countdown, [])


def _environment(config: Config) -> tuple[Config, Environment]:
    options: dict[str, Any] = {name: x for name in ("randomize", "simplify") if (x := getattr(config, name))}
    is_default = "physics" not in config.origins and config.physics == names.default_physics(config.task)
    try:
        env = names.make_with(
            config.task, config.task_options, physics=None if is_default else config.physics, **options
        )
    except JarsError as error:
        raise config.blame(error, *options, "task_options") from None
    made = env.made_from
    return dataclasses.replace(config, physics=made.physics if made.task else config.physics), env


def _with_strategy(
    config: Config, env: Any, controller: Controller, mesh: Mesh | None, countdown: Countdown | None
) -> tuple[Search, int]:
    strategy = factories.strategy(config, countdown)
    params = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
    _check_state(
        config, jax.eval_shape(strategy.init, params), methods.strategy(config.strategy).memory_advice
    )
    options = _search_settings(config, policy_search) | _horizons(config, env)
    try:
        if config.opponent == POOL:
            search = self_play(
                env, controller.policy, strategy, mesh=mesh, **options, **config.opponent_options
            )
            _check_state(config, jax.eval_shape(search.init, _KEY), "lower pool_size")
        else:
            search = policy_search(env, controller.policy, strategy, mesh=mesh, **options)
    except JarsError as error:
        raise config.blame(error) from None
    return search, strategy.population_size


def _whole_search(
    config: Config, env: Any, controller: Controller, mesh: Mesh | None, countdown: Countdown | None
) -> tuple[Search, int]:
    method = methods.strategy(config.strategy)
    options = _search_settings(config, method.factory)
    if _horizons(config, env):
        raise config.blame(f"training_episode_seconds does not apply to {config.strategy}")
    plain = dataclasses.replace(Config(), reward_shift=0, action_repeat=1)
    for name, value in _search_settings(config, policy_search).items():
        if name not in options and value != getattr(plain, name):
            raise config.blame(f"{name} does not apply to {config.strategy}", name)
    arguments = factories.strategy_arguments(config, countdown)
    try:
        search = method.factory(env, controller.policy, mesh=mesh, **options, **arguments)
    except JarsError as error:
        raise config.blame(error, "strategy_options", "strategy") from None
    _check_state(config, jax.eval_shape(search.init, _KEY), method.memory_advice)
    return search, _members(config)


def _horizons(config: Config, env: Environment) -> dict[str, Any]:
    """Short episodes in training try more members for the same steps."""
    if config.training_episode_seconds is None:
        return {}
    if not (dt := env.simulation.dt):
        raise config.blame("training_episode_seconds needs an environment with a dt; give horizon instead")
    steps = max(round(config.training_episode_seconds / float(dt)), 1)
    return {"horizon": min(steps, config.horizon or steps), "eval_horizon": config.horizon}


def _search_settings(config: Config, factory: Callable[..., Search]) -> dict[str, Any]:
    """The settings that mean the same to any search, as far as this one takes them."""
    general, own = (inspect.signature(f).parameters.keys() for f in (policy_search, factory))
    return {
        name: getattr(config, name) for name in SETTINGS if name in (general & own) - {"policy", "strategy"}
    }


def _check_state(config: Config, shapes: PyTree, advice: str) -> None:
    advice += " or use fewer entrants" if config.entrants > 1 else ""
    memory.check(f"the state of {config.strategy}", 2 * config.entrants * memory.size_of(shapes), advice)


def _members(config: Config) -> int:
    return config.population_size or 2 * (config.num_directions or 0)


def _advice(config: Config) -> str:
    size = "population_size" if config.population_size else "num_directions"
    return f"lower {size}" + (" or episodes" if config.episodes > 1 else "")


def _check_population(config: Config, env: Environment, controller: Controller) -> None:
    each, scored = (f(config, env, controller) for f in (sizing.training_bytes, sizing.evaluation_bytes))
    members = _members(config) * config.searches_at_once
    share = -(-members // jax.process_count())
    try:
        memory.check(f"a population of {members:,}", share * config.episodes * each, _advice(config))
        memory.check("an evaluation", config.eval_episodes * scored, "lower eval_episodes")
    except JarsError as error:
        raise config.blame(error) from None
