"""Who races: scouts that evolve a small network, PPO, and a finisher that evolves the leader's policy."""

import contextvars
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jars import policies
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.acting.normalizer import Scaling
from jars.envs.environment import Environment
from jars.search.auto import work
from jars.search.base import START_GENERATIONS, PlaySettings, Search, SearchInfo, SearchState, Stage
from jars.search.evolution import WholeEpisodes
from jars.search.segments import search as segments
from jars.search.segments.settings import PpoSettings
from jars.strategies import Strategy, ars
from jars.strategies.base import value_at
from jars.strategies.directions import State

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
_FINISHER = {"ARS with fine noise": {"noise_std": 0.01, "step_size": 0.004}}
_DIRECTIONS, _DIRECTIONS_ON_THE_HOST = 32, 16
# With more parameters than this, members share their weights and differ by noise of rank 1.
_MOST_FOR_FULL_NOISE = 4000
# That of a generation of evolution apart from its steps.
_LEAST_WORK = 5e-4

# A strategy gives its schedules only the number of its generation, and these follow the race. While a
# generation is traced, they hold the share of the step size to use, and which of a search's entrants runs.
_heat: contextvars.ContextVar[Any] = contextvars.ContextVar("heat", default=1.0)
_place: contextvars.ContextVar[Any] = contextvars.ContextVar("place", default=0)


class Team(NamedTuple):
    """Entrants that share one search, which is then compiled once. Each has its own state of it."""

    entrants: list[Stage]
    search: Search
    step_work: float  # for each step of the environment
    fixed_work: float  # for each generation
    most_steps: int  # in a generation
    reward_shift: float = 0.0

    def step(self, state: SearchState, place: jax.Array, heat: jax.Array) -> tuple[SearchState, SearchInfo]:
        """One generation of the entrant in this place, whose step size is scaled by `heat`."""

        def run() -> tuple[SearchState, SearchInfo]:
            _place.set(place)
            _heat.set(heat)
            return self.search.step(state)

        return contextvars.copy_context().run(run)

    def having_taken(self, state: SearchState, params: PyTree, scaling: Scaling) -> SearchState:
        """Its state with another's policy. PPO keeps its worlds, its noise and its value."""
        statistics = self.search.controller.statistics(scaling, START_GENERATIONS * self.most_steps)
        return state._replace(learner=state.learner._replace(params=params), statistics=statistics)

    def work(self, steps: Any) -> Any:
        """Of a generation with so many steps."""
        return self.fixed_work + self.step_work * steps


def teams_for(
    env: Environment, controller: Controller, settings: PlaySettings, mesh: Mesh | None
) -> list[Team]:
    """The scouts, PPO if it can train this policy in this environment, and the finisher."""
    given = dataclasses.asdict(settings) | {"mesh": mesh}
    small = policies.mlp(SMALL_NETWORK, activation="swish", clip=controller.policy.clip)
    scouting = finishing = _episodes(env, controller, given)
    if policies.has_room(controller.policy, small, controller.actions.outputs) and not env.host:
        scouting = _episodes(env, dataclasses.replace(controller, policy=small), given)
    objection = segments.objection(env, controller, settings.action_repeat or env.held_steps)
    return [
        _evolving(scouting, _SCOUTS, normalize=settings.normalize),
        *([] if objection else [_ppo(env, controller, given)]),
        # New statistics would change how the leader's policy acts by more than fine noise can follow.
        _evolving(finishing, _FINISHER, normalize=False),
    ]


def _episodes(env: Environment, controller: Controller, given: dict[str, Any]) -> WholeEpisodes:
    return WholeEpisodes.of(env, controller, ars(**_sized(env, controller)), starts="paired", **given)  # type: ignore[arg-type]


def _sized(env: Environment, controller: Controller) -> dict[str, Any]:
    rank = {"rank": 1} if work.size_of(controller) > _MOST_FOR_FULL_NOISE else {}
    return {"num_directions": _DIRECTIONS_ON_THE_HOST if env.host else _DIRECTIONS} | rank


def _evolving(episodes: WholeEpisodes, variants: dict[str, dict[str, Any]], *, normalize: bool) -> Team:
    env, controller, population = episodes.env, episodes.controller, episodes.population
    sizes = _sized(env, controller)
    strategy = _by_place(sizes, list(variants.values()))
    common = {"strategy": "ars", "starts": "paired"} | sizes | _of_the_policy(controller, normalize)
    return Team(
        [Stage(name, common | own) for name, own in variants.items()],
        episodes.varied(strategy, normalize=normalize).search(),
        step_work=work.of_a_step(env) + work.of_acting(controller),
        fixed_work=_LEAST_WORK,
        most_steps=population.most_steps,
        reward_shift=population.reward_shift,
    )


def _by_place(sizes: dict[str, Any], variants: list[dict[str, Any]]) -> Strategy:
    """ARS as the variant in the runner's place has it. Its state holds the optimizer of each."""

    def noise_std(_: Any) -> jax.Array:
        return (
            jnp.array([own["noise_std"] for own in variants], jnp.float32)[_place.get()] * _heat.get() ** 0.5
        )

    def variant(own: dict[str, Any]) -> Strategy:
        descent = getattr(optax, own.get("optimizer", "sgd"))
        optimizer = descent(lambda _: own["step_size"] * _heat.get(), **own.get("optimizer_options", {}))
        return ars(**sizes, num_top=own.get("num_top"), noise_std=noise_std, optimizer=optimizer)

    def init(params: PyTree) -> State:
        states = [strategy.init(params) for strategy in strategies]
        return states[0]._replace(optimizer=[state.optimizer for state in states])

    def tell(place: int, state: State, fitness: jax.Array) -> State:
        optimizers = list(state.optimizer)  # type: ignore[arg-type]
        told = strategies[place].tell(state._replace(optimizer=optimizers[place]), fitness)
        optimizers[place] = told.optimizer
        return told._replace(optimizer=optimizers)

    strategies = [variant(own) for own in variants]
    tells = [functools.partial(tell, place) for place in range(len(variants))]
    return strategies[0]._replace(init=init, tell=lambda *told: jax.lax.switch(_place.get(), tells, *told))


def _ppo(env: Environment, controller: Controller, given: dict[str, Any]) -> Team:
    usual = PpoSettings()

    def limit(generation: jax.Array) -> jax.Array:
        # PPO measures how far it has cooled against the first generation's limit.
        return jnp.where(generation == 0, 1.0, _heat.get()) * value_at(usual.step_size, generation)

    actions = usual.population_size * usual.segment_length
    steps = actions * (given["action_repeat"] or env.held_steps)
    # A world whose episode has ended still costs the rest of its segment.
    playing = steps * (work.of_a_step(env) + work.of_acting(controller))
    return Team(
        [Stage("PPO", {"strategy": "ppo"} | _of_the_policy(controller, given["normalize"]))],
        segments.ppo_search(env, controller, step_size=limit, **given),  # type: ignore[arg-type]
        step_work=0.0,
        fixed_work=playing + actions * work.of_learning(controller, usual),
        most_steps=steps,
    )


def _of_the_policy(controller: Controller, normalize: bool) -> dict[str, Any]:
    """As a config has them."""
    options = {name: x for name, x in controller.policy.recipe.items() if (name, x) != ("clip", True)}
    settings = {"policy": options.pop("name"), "policy_options": options}
    settings |= {"observation_clip": controller.observation_clip}
    return settings | ({} if normalize else {"normalize": False})
