"""Who races: scouts that evolve a small network, PPO, and a finisher that evolves the leader's policy."""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jars import policies
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.search.auto import work
from jars.search.base import PlaySettings, Search, SearchInfo
from jars.search.evolution import WholeEpisodes
from jars.search.segments import search as segments
from jars.search.segments.settings import PpoSettings
from jars.strategies import Strategy, ars

SMALL_NETWORK = 32
_ADAM = {"optimizer": "adamw", "optimizer_options": {"weight_decay": 0.03}}
# Following the best few directions finds gaits and swings. Where starts differ much, those are only the
# easiest starts, and Adam on all directions does better.
_SCOUTS: dict[str, dict[str, Any]] = {
    "ARS with narrow noise": {"noise_std": 0.06, "step_size": 0.025, "num_top": 8},
    "ARS with wide noise": {"noise_std": 0.5, "step_size": 0.2, "num_top": 8},
    "ARS with Adam and narrow noise": {"noise_std": 0.08, "step_size": 0.025, **_ADAM},
    "ARS with Adam and wide noise": {"noise_std": 0.25, "step_size": 0.05, **_ADAM},
}
_FINISHER = "ARS with fine noise", {"noise_std": 0.01, "step_size": 0.004}
_DIRECTIONS, _DIRECTIONS_ON_THE_HOST = 32, 16
# With more parameters than this, members share their weights and differ by noise of rank 1.
_MOST_FOR_FULL_NOISE = 4000
# That of a generation of evolution apart from its steps.
_LEAST_WORK = 5e-4

# A strategy gives its schedules only the number of its generation, and these follow the race.
_heat: contextvars.ContextVar[Any] = contextvars.ContextVar("heat", default=1.0)


class Entrant(NamedTuple):
    """A search, and what the race needs to know of it."""

    name: str
    settings: dict[str, Any]  # as a config has them
    search: Search
    step_work: float  # for each step of the environment
    fixed_work: float  # for each generation
    most_steps: int  # in a generation
    reward_shift: float = 0.0

    def step(self, state: PyTree, heat: jax.Array) -> tuple[PyTree, SearchInfo]:
        """One generation, whose step size is scaled by `heat`."""
        token = _heat.set(heat)
        try:
            return self.search.step(state)
        finally:
            _heat.reset(token)

    def work(self, steps: Any) -> Any:
        """Of a generation with so many steps."""
        return self.fixed_work + self.step_work * steps


class Field(NamedTuple):
    """All the entrants."""

    scouts: list[Entrant]
    ppo: Entrant | None
    finisher: Entrant

    @property
    def all(self) -> list[Entrant]:
        """In the order of their numbers."""
        return [*self.scouts, *filter(None, [self.ppo]), self.finisher]


def field_for(env: Environment, controller: Controller, settings: PlaySettings, mesh: Mesh | None) -> Field:
    """Those that can train this policy in this environment."""
    given = dataclasses.asdict(settings) | {"mesh": mesh}
    small = policies.mlp(SMALL_NETWORK, activation="swish", clip=controller.policy.clip)
    has_room = policies.has_room(controller.policy, small, controller.actions.outputs) and not env.host
    evolving = _evolving(env, controller, given)
    scouting = _evolving(env, dataclasses.replace(controller, policy=small), given) if has_room else evolving
    objection = segments.objection(env, controller, settings.action_repeat or env.held_steps)
    return Field(
        [scouting(*scout, normalize=settings.normalize) for scout in _SCOUTS.items()],
        None if objection else _ppo(env, controller, given),
        # New statistics would change how the leader's policy acts by more than fine noise can follow.
        evolving(*_FINISHER, normalize=False),
    )


def _evolving(env: Environment, controller: Controller, given: dict[str, Any]) -> Callable[..., Entrant]:
    """Makes entrants that share one kernel, or one pool of workers."""
    common: dict[str, Any] = {"num_directions": _DIRECTIONS_ON_THE_HOST if env.host else _DIRECTIONS}
    if work.size_of(controller) > _MOST_FOR_FULL_NOISE:
        common["rank"] = 1
    first = WholeEpisodes.of(env, controller, ars(**common), starts="paired", **given)  # type: ignore[arg-type]
    population, step_work = first.population, work.of_a_step(env) + work.of_acting(controller)

    def entrant(name: str, own: dict[str, Any], *, normalize: bool) -> Entrant:
        search = first.varied(_cooled_ars(**common, **own), normalize=normalize).search()
        settings = {"strategy": "ars", **common, **own, "starts": "paired", "normalize": normalize}
        return Entrant(
            name, settings, search, step_work, _LEAST_WORK, population.most_steps, env.reward_shift
        )

    return entrant


def _cooled_ars(
    noise_std: float,
    step_size: float,
    optimizer: str | None = None,
    optimizer_options: Any = None,
    **rest: Any,
) -> Strategy:
    def rate(_: Any) -> jax.Array:
        return jnp.float32(step_size * _heat.get())

    return ars(
        noise_std=lambda _: noise_std * _heat.get() ** 0.5,
        step_size=rate,
        optimizer=optimizer and getattr(optax, optimizer)(rate, **optimizer_options),
        **rest,
    )


def _ppo(env: Environment, controller: Controller, given: dict[str, Any]) -> Entrant:
    usual = PpoSettings()

    def limit(generation: jax.Array) -> jax.Array:
        # PPO measures how far it has cooled against the first generation's limit.
        return jnp.where(generation == 0, 1.0, _heat.get()) * usual.step_size

    search = segments.ppo_search(env, controller, step_size=limit, **given)  # type: ignore[arg-type]
    actions = usual.population_size * usual.segment_length
    steps = actions * (given["action_repeat"] or env.held_steps)
    # A world whose episode has ended still costs the rest of its segment.
    total = steps * (work.of_a_step(env) + work.of_acting(controller))
    total += actions * work.of_learning(controller, usual)
    return Entrant("PPO", {"strategy": "ppo"}, search, 0.0, total, steps)
