"""From a config to a search. Everything that can be refused is refused here, before anything compiles."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from jars import names
from jars.acting.actor import Actor, Controller
from jars.envs.environment import Environment
from jars.errors import JarsError, warn
from jars.files import archive, checkpoint, policy_file
from jars.files.checkpoint import Progress
from jars.machines import hardware, memory
from jars.machines.process_group import ProcessGroup
from jars.runs import compatibility, opponent
from jars.runs.stopping import Limits
from jars.runs.train import inputs, sizing, trainer
from jars.runs.train.pace import Ending, Pace
from jars.runs.train.trainer import Program, Trainer
from jars.search.auto.search import network_for
from jars.search.evolution import Search
from jars.settings import factories, methods, resolve
from jars.settings.config import Config
from jars.settings.decay import Countdown
from jars.settings.opponents import POOL
from jars.spaces.maps import OutputMap

_KEY = jax.ShapeDtypeStruct((2,), "uint32")


class Job(NamedTuple):
    """All that a run trains with."""

    config: Config  # with the task's own horizon, shift and opponent filled in, and sized for the devices
    env: Environment
    mesh: Mesh | None  # None on one device
    # Parameters mean something only under the map that they were trained with, so a search is for one map.
    output_map: OutputMap
    search_for: Callable[[OutputMap], Search]
    start: Callable[..., Actor | None]  # loads, once, the policy that `init_from` names, or a copy of it
    digests: dict[str, str]  # of the files that the config names, as they were read; `start` adds its own
    countdown: Countdown | None  # where the schedules follow a budget
    compiled: dict[OutputMap, Program]  # empty at first, and shared by the jobs of several seeds

    @property
    def search(self) -> Search:
        """The search that it trains."""
        return self.search_for(self.output_map)

    @property
    def key(self) -> jax.Array:
        """The key of the run's seed."""
        return jax.random.key(np.uint32(self.config.seed))

    def trainer(self, progress: Progress, group: ProcessGroup) -> Trainer:
        """Compiles the search for states like this one, unless that has been done, and starts the clock."""
        config, countdown = self.config, self.countdown
        if self.output_map not in self.compiled:
            program = Program(self.search, progress.state, config.eval_episodes, self.mesh, countdown)
            # The estimates knew nothing of the environment's own state.
            memory.check("a generation", memory.peak_bytes(program.step), _advice(config))
            memory.check("an evaluation", memory.peak_bytes(program.play), "lower eval_episodes")
            self.compiled[self.output_map] = program
        # Compilation takes no seconds, in this process or in another.
        group.wait()
        pace: Pace | Ending | None = Pace(config, group) if countdown else None
        if autopilot := self.search.autopilot:
            limits = Limits() if config.fit_to_budget is False else Limits.of(config.as_dict())
            pace = Ending(autopilot, limits, group)
        return Trainer(self.compiled[self.output_map], progress, self.key, config.eval_every, pace)

    def path(self) -> str:
        """The name of the way that a generation's episodes run, once the search has been compiled."""
        if self.env.host:
            return "worker processes"
        if self.env.simulation.physics == "mujoco":
            return "MuJoCo C's threads"
        program = self.compiled[self.output_map]
        if not program.kernels:
            return "vmap"
        whole = hardware.wants_lanes(self.env, strict=self.config.strict)
        whole &= methods.strategy(self.config.strategy).scales_with_devices
        return (
            min(program.kernels) if whole and not program.fell_back else "vmap, around a kernel for each step"
        )

    def from_its_start(self) -> "Job":
        """The job for a run that has not begun."""
        return self._replace(output_map=start.controller.output_map) if (start := self.start()) else self

    def restore(self, path: Path, content: bytes | None = None) -> tuple["Job", Progress]:
        """The job for a run that has a checkpoint, and that run. `content` stands in for the file."""
        stored = checkpoint.read(path, content)
        with archive.damage(path):
            resolve.check_same_run(path, stored.settings, self.config)
        job = self._replace(output_map=stored.output_map)
        state = jax.eval_shape(job.search.init, _KEY)
        stored = stored.with_worlds_for(state, lambda: trainer.start(job.search, job.key, None).state)
        return job, stored.restore(state, jax.eval_shape(lambda x: job.search.policy(x).scaling, state))


def job(config: Config, *, resume: bool = False) -> Job:
    """Builds the environment and the search that a config describes."""
    config, env = _environment(config)
    method = methods.strategy(config.strategy)
    usual_shift = 0 if method.is_search else env.reward_shift
    shift = usual_shift if config.reward_shift is None else config.reward_shift
    config = dataclasses.replace(config, horizon=config.horizon or env.horizon, reward_shift=float(shift))
    config = dataclasses.replace(config, action_repeat=config.action_repeat or env.held_steps)

    if (
        "healthy_reward" in config.task_options
        and config.task in names.TASKS
        and shift > env.reward_shift >= 0
    ):
        warn(f"reward_shift ({shift:g}) is more than this task's survival bonus, so an early fall will pay")

    config, env = opponent.seated(config, env)
    digests = inputs.of_the_task(config)
    countdown = Countdown() if config.fit_to_budget and not method.has_autopilot else None
    if method.has_autopilot and not (
        resume or config.init_from or {"policy", "policy_options"} & config.given
    ):
        hidden = network_for(env).recipe["hidden"]
        config = dataclasses.replace(config, policy_options={**config.policy_options, "hidden": hidden})

    policy = factories.policy(config)
    controller = Controller.for_env(env, policy)
    controller.check_size()
    config = sizing.filled(config, env, controller, resume=resume)
    # First, because a strategy's factory may already allocate an entry for each member.
    _check_population(config, env, controller)
    if method.scales_with_devices:
        mesh = hardware.mesh_for(env, strict=config.strict)
    else:
        mesh = hardware.one_a_process() if jax.process_count() > 1 else None
    search = factories.search(config, env, policy, mesh, countdown)
    if search.autopilot:
        unset = {"eval_every", "eval_episodes"} - config.origins.keys()
        config = dataclasses.replace(config, **{name: getattr(search.autopilot, name) for name in unset})
    advice = "lower pool_size" if config.opponent == POOL else method.memory_advice
    advice += " or use fewer entrants" if config.entrants > 1 else ""
    memory.check(
        f"the state of {config.strategy}", 2 * memory.size_of(jax.eval_shape(search.init, _KEY)), advice
    )

    @functools.cache
    def search_for(output_map: OutputMap) -> Search:
        if output_map == search.controller.output_map:
            return search
        return factories.search(
            config, env, dataclasses.replace(controller, output_map=output_map), mesh, countdown
        )

    loaded: list[Actor] = []

    def start(copy: Path | None = None) -> Actor | None:
        if config.init_from and not loaded:
            actor = policy_file.load(source := str(copy or config.init_from))
            compatibility.check(actor.controller, env, source, config.task)
            jax.eval_shape(lambda: search_for(actor.controller.output_map).controller.adopt(actor))
            digests.update(inputs.of_a_policy(inputs.START, source))
            loaded.append(actor)
        return loaded[0] if loaded else None

    # A run that has a checkpoint no longer needs that file.
    if not resume:
        start()
    return Job(config, env, mesh, search.controller.output_map, search_for, start, digests, countdown, {})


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


def _advice(config: Config) -> str:
    if not config.members:
        return "use a smaller policy"
    size = "population_size" if config.population_size else "num_directions"
    return f"lower {size}" + (" or episodes" if config.episodes > 1 else "")


def _check_population(config: Config, env: Environment, controller: Controller) -> None:
    each, scored = (f(config, env, controller) for f in (sizing.training_bytes, sizing.evaluation_bytes))
    members = config.members * config.searches_at_once
    share = -(-members // jax.process_count())
    try:
        memory.check(f"a population of {members:,}", share * config.episodes * each, _advice(config))
        memory.check("an evaluation", config.eval_episodes * scored, "lower eval_episodes")
    except JarsError as error:
        raise config.blame(error, "population_size", "num_directions") from None
