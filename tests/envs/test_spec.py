"""One record says what an environment offers."""

import dataclasses

import pytest
from toys import Point

import jars
from jars.envs.spec import Amended, spec_of


@pytest.mark.parametrize(
    ("name", "physics", "expected"),
    [
        ("hopper", "native", (1000, 1.0, True, True, False, True)),
        ("reacher", "mujoco", (50, 0.0, False, True, True, True)),
        ("bitflip-7", "native", (7, 0.0, True, True, False, False)),
        ("gym:CartPole-v1", "native", (500, 0.0, True, False, False, False)),
    ],
)
def test_each_kind_of_environment(name, physics, expected):
    x = spec_of(jars.make(name, physics=physics))
    assert (x.horizon, x.reward_shift, x.use_lanes, x.is_jax, x.steps_on_host, bool(x.mj_model)) == expected
    assert x.goal.ends_on_success == bool(x.outcomes) == name.startswith("bitflip")
    with pytest.raises(dataclasses.FrozenInstanceError):
        x.horizon = 1


@pytest.mark.parametrize("wrong", [{"horizon": 0}, {"reward_shift": "1"}, {"action_size": 1.5}])
def test_a_wrong_attribute_is_named_even_without_the_checker(wrong):
    env = Amended(Amended(Point(), use_lanes=False), **wrong)
    with pytest.raises(jars.JarsError, match=rf"Point\.{next(iter(wrong))} must be"):
        jars.policy_search(env, jars.linear(), jars.ars())
