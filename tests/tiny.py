"""Tiny environments that the tests name on the command line, as users name their own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars import spaces


class State(NamedTuple):
    obs: jax.Array
    reward: jax.Array
    done: jax.Array


class Slide:
    """A point that should stay near 0. It earns a bonus of 1 a step, until it strays."""

    action_size = 1
    horizon = 12
    reward_shift = 1.0

    def reset(self, key):
        return State(jax.random.uniform(key, (2,), minval=-1.0, maxval=1.0), jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        obs = state.obs.at[0].add(0.5 * action[0] + 0.2 * state.obs[1])
        return State(obs, 1.0 - obs[0] ** 2, jnp.float32(jnp.abs(obs[0]) > 1.5))


class Fuse(Slide):
    """Pays for a large action, and blows up when it gets one."""

    def reset(self, key):
        return State(jnp.ones(1), jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        return state._replace(reward=jnp.where(action[0] > 0.5, jnp.nan, action[0]))


class Clock(Slide):
    """Pays its action, and observes the number of the step."""

    def reset(self, key):
        return State(jnp.zeros(1), jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        return state._replace(obs=state.obs + 1, reward=action[0])


class Offset(Slide):
    """`Slide` with actions from 0.25 to 2.25, a range that does not hold 0."""

    action_space = spaces.Box((0.25,), (2.25,))

    def step(self, state, action):
        return super().step(state, action - 1.25)


class Deaf(Slide):
    def step(self, state, action):
        return state._replace(reward=jnp.float32(1))


class Lucky(Slide):
    def step(self, state, action):
        return state._replace(reward=state.obs[0])


class Void(Slide):
    """Only doing nothing gives a number, so it passes the checker."""

    def step(self, state, action):
        return state._replace(reward=jnp.where(action.any(), jnp.float32(jnp.nan), 0))


class Typo(Slide):
    def step(self, state, action):
        return stat  # noqa: F821


class Sorter(Slide):
    def step(self, state, action):
        return state._replace(obs=jnp.sort(state.obs + action))


class Endless(Slide):
    """Pays its action. Once a policy has learned to give 0.2, a step never ends."""

    def reset(self, key):
        return State(jnp.zeros(1), jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        return state._replace(reward=jax.lax.while_loop(lambda x: x > 0.2, lambda x: jnp.sqrt(x), action[0]))


class Marked(Slide):
    def outcomes(self, state):
        return {"rate [/s] \x1b[2J\n": state.obs[0]}


class Wide(Slide):
    size = 10_000

    def reset(self, key):
        return State(jax.random.normal(key, (self.size,)), jnp.float32(0), jnp.float32(0))


class Vast(Wide):
    size = 10**9


class Paid(Slide):
    def __init__(self, Wage=1.0):
        self.wage = Wage

    def step(self, state, action):
        return state._replace(reward=jnp.float32(self.wage))
