"""From a config to a search. Everything that can be refused is refused here, and nothing compiles."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from jars.actor import Actor, Controller
from jars.envs import registry
from jars.errors import JarsError
from jars.games import self_play
from jars.goals import hindsight_search
from jars.race import race
from jars.runs import factories, fit, hardware, memory, opponent, policy_file, sizing
from jars.runs.config import HINDSIGHT, SETTINGS, Config
from jars.search import Search, policy_search
from jars.types import Env, PyTree

_KEY = jax.ShapeDtypeStruct((2,), "uint32")


class Job(NamedTuple):
    config: Config  # with the task's own horizon, shift and opponent filled in, and sized for the devices
    env: Env
    search: Search
    population_size: int  # of all the entrants that step at once
    start: Actor | None  # the policy that `init_from` names
    mesh: Mesh | None  # None on one device


def job(config: Config, *, resume: bool = False) -> Job:
    options: dict[str, Any] = {"randomize": config.randomize} if config.randomize else {}
    try:
        env = registry.make(config.task, physics=config.physics, **options)
    except JarsError as error:
        raise config.blame(error, *options) from None
    shift = getattr(env, "reward_shift", 0.0) if config.reward_shift is None else config.reward_shift
    horizon = config.horizon or getattr(env, "horizon", 1000)
    config = dataclasses.replace(config, horizon=int(horizon), reward_shift=float(shift))

    config, env = opponent.seated(config, env)

    policy = factories.policy(config)
    controller = Controller.for_env(env, policy)
    config = sizing.filled(config, env, controller, resume=resume)
    # First, because a strategy's factory may already allocate an entry for each member.
    _check_population(config, controller)
    build = _with_hindsight if config.strategy == HINDSIGHT else _with_strategy
    search, size, mesh = build(config, env, controller)
    if config.entrants > 1:
        search = race(
            search,
            entrants=config.entrants,
            turn_iterations=config.turn_iterations,
            side_by_side=config.side_by_side,
        )

    start = None
    if config.init_from and not resume:
        start = policy_file.load(config.init_from)
        fit.check(start.controller, env, config.init_from, config.task)
        jax.eval_shape(lambda: controller.adopt(start))
    return Job(config, env, search, size * config.searches_at_once, start, mesh)


def _with_strategy(config: Config, env: Any, controller: Controller) -> tuple[Search, int, Mesh | None]:
    strategy, mesh = factories.strategy(config), hardware.mesh_for(env, strict=config.strict)
    params = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
    _check_state(config, jax.eval_shape(strategy.init, params), "use a smaller policy")
    options = _search_settings(config, policy_search)
    try:
        if config.opponent == opponent.POOL:
            search = self_play(
                env, controller.policy, strategy, mesh=mesh, **options, **config.opponent_options
            )
            _check_state(config, jax.eval_shape(search.init, _KEY), "lower pool_size")
        else:
            search = policy_search(env, controller.policy, strategy, mesh=mesh, **options)
    except JarsError as error:
        raise config.blame(error) from None
    return search, strategy.population_size, mesh


def _with_hindsight(config: Config, env: Any, controller: Controller) -> tuple[Search, int, Mesh | None]:
    options = _search_settings(config, hindsight_search)
    for name, value in _search_settings(config, policy_search).items():
        if name not in options and value != (getattr(Config, name) or 0):
            raise config.blame(f"{name} does not apply to {HINDSIGHT}", name)
    # Each device would repeat the updates, which are most of the work.
    mesh = hardware.one_a_process() if jax.process_count() > 1 else None
    arguments = factories.strategy_arguments(config)
    try:
        search = hindsight_search(env, controller.policy, mesh=mesh, **options, **arguments)
    except JarsError as error:
        raise config.blame(error, "strategy_options", "strategy") from None
    _check_state(config, jax.eval_shape(search.init, _KEY), "lower buffer_episodes")
    return search, 2 * arguments["num_directions"], mesh


def _search_settings(config: Config, factory: Callable[..., Search]) -> dict[str, Any]:
    """The settings that mean the same to any search, as far as this one takes them."""
    general, own = (inspect.signature(f).parameters.keys() for f in (policy_search, factory))
    return {
        name: getattr(config, name) for name in SETTINGS if name in (general & own) - {"policy", "strategy"}
    }


def _check_state(config: Config, shapes: PyTree, advice: str) -> None:
    advice += " or use fewer entrants" if config.entrants > 1 else ""
    memory.check(f"the state of {config.strategy}", 2 * config.entrants * memory.size_of(shapes), advice)


def closing(env: Any) -> contextlib.AbstractContextManager[Any]:
    """An environment on the host has worker processes to end."""
    return contextlib.closing(env) if hasattr(env, "close") else contextlib.nullcontext()


def _check_population(config: Config, controller: Controller) -> None:
    each = memory.episode_bytes(controller)
    members = (config.population_size or 2 * (config.num_directions or 0)) * config.searches_at_once
    share = -(-members // jax.process_count())
    size = "population_size" if config.population_size else "num_directions"
    advice = f"lower {size}" + (" or episodes" if config.episodes > 1 else "")
    try:
        memory.check(f"a population of {members:,}", share * config.episodes * each, advice)
        memory.check("an evaluation", config.eval_episodes * each, "lower eval_episodes")
    except JarsError as error:
        raise config.blame(error) from None
