"""Who races: scouts that evolve a small network, PPO, and a finisher that evolves the leader's policy."""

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
from jars.strategies.directions import LowRankAsk, State, antithetic_ask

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


class _Variant(NamedTuple):
    """The state of one of a team's variants of ARS."""

    params: PyTree
    optimizers: list[optax.OptState]  # one for each variant, so that all states have the same shape
    key: jax.Array
    generation: jax.Array
    place: jax.Array  # [] int32, which variant this is
    heat: jax.Array  # [], the share of its step size that it uses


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
        placed = {"place": place} if isinstance(state.learner, _Variant) else {}
        return self.search.step(state._replace(learner=state.learner._replace(heat=heat, **placed)))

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
        _evolving(scouting, _SCOUTS, settings.normalize, env.reward_shift),
        *([] if objection else [_ppo(env, controller, given)]),
        # New statistics would change how the leader's policy acts by more than fine noise can follow.
        _evolving(finishing, _FINISHER, normalize=False, reward_shift=0.0),
    ]


def _episodes(env: Environment, controller: Controller, given: dict[str, Any]) -> WholeEpisodes:
    return WholeEpisodes.of(env, controller, ars(**_sized(env, controller)), starts="paired", **given)  # type: ignore[arg-type]


def _sized(env: Environment, controller: Controller) -> dict[str, Any]:
    rank = {"rank": 1} if controller.num_parameters > _MOST_FOR_FULL_NOISE else {}
    return {"num_directions": _DIRECTIONS_ON_THE_HOST if env.host else _DIRECTIONS} | rank


def _evolving(
    episodes: WholeEpisodes, variants: dict[str, dict[str, Any]], normalize: bool, reward_shift: float
) -> Team:
    env, controller, population = episodes.env, episodes.controller, episodes.population
    sizes = _sized(env, controller)
    strategy = _by_place(sizes, list(variants.values()))
    common = {"strategy": "ars", "starts": "paired"} | sizes | _of_the_policy(controller, normalize)
    common |= {} if reward_shift == env.reward_shift else {"reward_shift": reward_shift}
    return Team(
        [Stage(name, common | own) for name, own in variants.items()],
        episodes.varied(strategy, normalize=normalize, reward_shift=reward_shift).search(),
        step_work=work.of_a_step(env) + work.of_acting(controller),
        fixed_work=_LEAST_WORK,
        most_steps=population.most_steps,
        reward_shift=reward_shift,
    )


def _by_place(sizes: dict[str, Any], variants: list[dict[str, Any]]) -> Strategy:
    """ARS as the variant that its state names."""

    def variant(own: dict[str, Any], heat: Any) -> Strategy:
        descent = getattr(optax, own.get("optimizer", "sgd"))
        optimizer = descent(own["step_size"] * heat, **own.get("optimizer_options", {}))
        return ars(**sizes, num_top=own.get("num_top"), optimizer=optimizer)

    def init(params: PyTree) -> _Variant:
        states = [variant(own, 1.0).init(params) for own in variants]
        params, _, key, generation = states[0]
        return _Variant(params, [x.optimizer for x in states], key, generation, jnp.int32(0), jnp.float32(1))

    def draw(key: jax.Array, state: _Variant, members: jax.Array | None = None) -> tuple[PyTree, _Variant]:
        std = jnp.array([own["noise_std"] for own in variants], jnp.float32)[state.place] * state.heat**0.5
        ask = antithetic_ask(size, std, rank)
        return (ask.offsets if isinstance(ask, LowRankAsk) else ask)(key, state, members)

    def tell_one(place: int, state: _Variant, fitness: jax.Array) -> _Variant:
        optimizers = list(state.optimizers)
        own = State(state.params, optimizers[place], state.key, state.generation)
        params, optimizers[place], _, generation = variant(variants[place], state.heat).tell(own, fitness)
        return state._replace(params=params, optimizers=optimizers, generation=generation)

    def tell(state: _Variant, fitness: jax.Array) -> _Variant:
        branches = [functools.partial(tell_one, place) for place in range(len(variants))]
        return jax.lax.switch(state.place, branches, state, fitness)

    size, rank = 2 * sizes["num_directions"], sizes.get("rank")
    return Strategy(init, LowRankAsk(draw, rank) if rank else draw, tell, size, is_relative=True)


def _ppo(env: Environment, controller: Controller, given: dict[str, Any]) -> Team:
    usual = PpoSettings()
    actions = usual.population_size * usual.segment_length
    steps = actions * (given["action_repeat"] or env.held_steps)
    # A world whose episode has ended still costs the rest of its segment.
    playing = steps * (work.of_a_step(env) + work.of_acting(controller))
    return Team(
        [Stage("PPO", {"strategy": "ppo"} | _of_the_policy(controller, given["normalize"]))],
        segments.ppo_search(env, controller, **given),  # type: ignore[arg-type]
        step_work=0.0,
        fixed_work=playing + actions * work.of_learning(controller, usual),
        most_steps=steps,
    )


def _of_the_policy(controller: Controller, normalize: bool) -> dict[str, Any]:
    """As a config has them."""
    options = {name: x for name, x in controller.policy.recipe.items() if (name, x) != ("clip", True)}
    settings = {"policy": options.pop("name"), "policy_options": options}
    settings |= {"observation_clip": controller.observation_clip}
    settings |= {"raw_units": True} if controller.raw_units else {}
    return settings | ({} if normalize else {"normalize": False})
