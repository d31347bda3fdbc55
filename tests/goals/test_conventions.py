"""Hindsight learns the same under any convention for rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import State, fresh

import jars
from jars import spaces
from jars.goals import hindsight_search


class Line:
    """A point on a line has to reach a goal up to 4 away. Continuous actions of 10 to 30 move it -1 to 1."""

    action_size, horizon = 1, 8

    def __init__(self, pay, ends=False, declared=True, continuous=False):
        self.pay, self.ends, self.ends_on_success, self.continuous = pay, ends, ends and declared, continuous
        self.action_space = spaces.Box((10.0,), (30.0,)) if continuous else spaces.Discrete(3)

    def is_success(self, achieved, desired):
        return jnp.abs(achieved - desired)[0] < 0.4

    def compute_reward(self, achieved, desired):
        return jnp.float32(self.pay(self.is_success(achieved, desired), jnp.abs(achieved - desired)[0]))

    def reset(self, key):
        goal = jnp.float32(jax.random.choice(key, jnp.array([-4, -3, -2, -1, 1, 2, 3, 4]), (1,)))
        return fresh({"observation": jnp.zeros(1), "achieved_goal": jnp.zeros(1), "desired_goal": goal})

    def step(self, state, action):
        x, goal = (
            state.obs["observation"] + (action / 10 - 2 if self.continuous else action - 1),
            state.obs["desired_goal"],
        )
        seen = {"observation": x, "achieved_goal": x, "desired_goal": goal}
        return State(seen, self.compute_reward(x, goal), jnp.float32(self.is_success(x, goal) & self.ends))


PAY = {
    "-1 and 0": lambda success, distance: success - 1.0,
    "0 and 1": lambda success, distance: 1.0 * success,
    "0 and 100": lambda success, distance: 100.0 * success,
    "-0.01 and 0": lambda success, distance: 0.01 * success - 0.01,
    "dense": lambda success, distance: -distance,
}


def train(env, generations, **options):
    search = hindsight_search(
        env, jars.mlp(32, activation="relu"), critic_hidden=[32, 32], batch_size=64, **options
    )
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)
    for _ in range(generations):
        state, info = step(state)
    return search, state, info


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.slow
def test_sparse_conventions_are_the_same_problem(ends):
    names = ["-1 and 0", "0 and 100"]
    losses = [train(Line(PAY[name], ends), 1, updates=3)[2].metrics["loss"] for name in names]
    np.testing.assert_allclose(*losses, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pay", "options"),
    [
        ("0 and 1", {"ends": True}),
        ("0 and 1", {"ends": True, "declared": False}),
        ("0 and 100", {"ends": True, "continuous": True}),
        ("-0.01 and 0", {"continuous": True}),
        ("0 and 1", {}),
        ("dense", {"ends": True}),
        ("dense", {"continuous": True}),
    ],
    ids=str,
)
def test_the_goal_is_reached(pay, options):
    search, state, _ = train(Line(PAY[pay], **options), 100)
    assert search.score(state, jax.random.key(1), 100).outcomes["success_rate"].mean() > 0.95
