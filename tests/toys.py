"""Tiny environments with Brax's interface, which compile in a moment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars import spaces


class State(NamedTuple):
    obs: Any
    reward: jax.Array
    done: jax.Array
    hidden: Any = ()


def fresh(obs, hidden=()):
    return State(obs, jnp.float32(0), jnp.float32(0), hidden)


class Point:
    """A mass on a line that should come to rest at 0. It observes its position and velocity."""

    action_size = 1
    horizon = 20

    def __init__(self, *, spread=1.0, start=0.0):
        self.spread, self.start = spread, start

    def observe(self, body):
        return body

    def reset(self, key):
        position = self.start + self.spread * jax.random.uniform(key, minval=-1.0, maxval=1.0)
        body = jnp.stack([position, 0.0])
        return fresh(self.observe(body), body)

    def step(self, state, action):
        velocity = state.hidden[1] + 0.3 * action[0]
        body = jnp.stack([state.hidden[0] + 0.3 * velocity, velocity])
        return State(self.observe(body), -(body[0] ** 2), jnp.float32(0), body)


class BlindPoint(Point):
    """`Point` without its velocity: no policy without memory can damp it."""

    horizon = 40

    def observe(self, body):
        return body[:1]


class Script:
    """Observations, rewards and endings as functions of the step's number, an episode's draw and the action.

    The draw is uniform from 0 to 1. Step 0 is the reset, and its action is 0.
    """

    action_size = 1

    def __init__(
        self,
        obs=lambda t, draw, action: jnp.ones(1),
        reward=lambda t, draw, action: action,
        done=lambda t, draw, action: False,
    ):
        self.obs, self.reward, self.done = obs, reward, done

    def reset(self, key):
        time, draw = jnp.float32(0), jax.random.uniform(key)
        return fresh(self.obs(time, draw, jnp.float32(0)), (time, draw))

    def step(self, state, action):
        now = (state.hidden[0] + 1, state.hidden[1], action[0])
        return State(self.obs(*now), jnp.float32(self.reward(*now)), jnp.float32(self.done(*now)), now[:2])


class Cue:
    """Shows one of three cues, and pays 1 for the matching choice. Choice 3 pays 100, and is never legal."""

    action_size = 4
    action_space = spaces.Discrete(4)
    horizon = 6

    def __init__(self):
        self.observation_classes = {"cue": 3}

    def observe(self, cue):
        return {"cue": cue, "action_mask": jnp.array([True, True, True, False])}

    def reset(self, key):
        return fresh(self.observe(jax.random.randint(key, (), 0, 3)))

    def step(self, state, action):
        cue = state.obs["cue"]
        reward = jnp.float32(action == cue) + 100 * jnp.float32(action == 3)
        return State(self.observe((cue + 1) % 3), reward, jnp.float32(0))


def whole_count(words):
    """A count of two uint32 words as a Python integer."""
    low, high = map(int, words)
    return low + (high << 32)
