"""One record says what an environment offers."""

import pytest
from toys import Point

import jars


@pytest.mark.parametrize(
    ("name", "physics", "expected"),
    [
        ("hopper", "native", (1000, 1.0, True, False, "native", True)),
        ("reacher", "mujoco", (50, 0.0, False, False, "mujoco", True)),
        ("bitflip-7", "native", (7, 0.0, True, False, None, False)),
        ("gym:CartPole-v1", "native", (500, 0.0, False, True, None, False)),
    ],
)
def test_each_kind_of_environment(name, physics, expected):
    x = jars.make(name, physics=physics)
    found = (
        x.horizon,
        x.reward_shift,
        x.use_lanes,
        bool(x.host),
        x.simulation.physics,
        bool(x.simulation.model),
    )
    assert found == expected
    assert x.ends_on_success == bool(x.outcomes) == name.startswith("bitflip")
    assert x.made_from.task == name


def test_the_users_object_gets_nothing_of_jars_and_keeps_its_own_attributes():
    own = Point()
    before, env = dict(vars(own)), jars.make(own, lanes=False)
    assert vars(own) == before and not env.use_lanes
    env.gain = 2
    assert own.gain == env.gain == 2


@pytest.mark.parametrize(("name", "wrong"), [("horizon", 0), ("reward_shift", "1"), ("action_size", 1.5)])
def test_a_wrong_attribute_is_named_even_without_the_checker(name, wrong):
    setattr(env := Point(), name, wrong)
    with pytest.raises(jars.JarsError, match=rf"Point\.{name} must be"):
        jars.policy_search(env, jars.linear(), jars.ars())
