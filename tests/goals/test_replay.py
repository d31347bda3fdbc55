"""Each relabelling rule, on episodes whose goals say where they came from."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.goals.hindsight import replay, source
from jars.rollout.segment import Recording

HORIZON, ROWS, DRAWS = 6, 5, 20_000
# Eight episodes in five rows: the first three are overwritten, and 5 diverged.
LENGTHS = np.array([6, 6, 6, 4, 1, 0, 6, 3])
LIVE = (3, 4, 6, 7)
REAL_GOAL = (-1, -1)


class Tagged:
    """A goal is (episode, step)."""

    action_size, ends_on_success = 1, False

    def is_success(self, achieved, desired):
        return jnp.all(achieved == desired)

    def compute_reward(self, achieved, desired):
        return jnp.where(self.is_success(achieved, desired), 0.0, -1.0)


def episode(number, goal=REAL_GOAL, done=False, cost=0.0):
    steps = np.arange(HORIZON + 1)
    achieved = np.stack([np.full(HORIZON + 1, number), steps], 1).astype(np.int32)
    desired = np.tile(np.int32(goal), (HORIZON + 1, 1))
    seen = np.full(HORIZON + 1, np.nan if number == 5 else 0, np.float32)
    rewards = np.where((achieved == desired).all(1), 0, -1)[1:] - cost
    observations = {"observation": seen, "achieved_goal": achieved, "desired_goal": desired}
    return Recording(observations, np.int32(10 * number + steps[:-1]), np.float32(rewards), np.bool_(done))


def stored(episodes, lengths):
    """Two at a time, so that one addition straddles the end of the buffer."""
    buffer, add = replay.empty(ROWS, episodes[0]), jax.jit(replay.add)
    for first in range(0, len(episodes), 2):
        pair = jax.tree.map(lambda *x: np.stack(x), *episodes[first : first + 2])
        buffer = add(buffer, pair, np.int32(lengths[first : first + 2]))
    return buffer


@functools.cache
def wrapped():
    return stored([episode(number) for number in range(8)], LENGTHS)


def sample(rule, rate=1.0, buffer=None, env=None, favoured=None):
    def draw(buffer):
        picks = replay.pick(jax.random.key(0), buffer, DRAWS, replay.RULES.get(rule), rate, favoured)
        return replay.read(buffer, picks, env or Tagged())

    return jax.device_get(jax.jit(draw)(buffer or wrapped()))


def assert_uniform(rows, expected):
    found, counts = np.unique(rows, axis=0, return_counts=True)
    assert list(map(tuple, found)) == sorted(expected)
    mean = len(rows) / len(expected)
    assert np.abs(counts - mean).max() < 5 * np.sqrt(mean)


def test_transitions_are_uniform_over_what_is_left_after_wrapping():
    batch = sample(None)
    at = batch.before["achieved_goal"]
    assert_uniform(at, [(number, step) for number in LIVE for step in range(LENGTHS[number])])
    np.testing.assert_array_equal(batch.after["achieved_goal"], at + np.array([0, 1]))
    np.testing.assert_array_equal(batch.action, 10 * at[:, 0] + at[:, 1])
    assert (batch.before["desired_goal"] == REAL_GOAL).all() and (batch.reward == -1).all()
    assert np.isfinite(wrapped().episodes.observations["observation"]).all()


def test_favoured_episodes_get_their_share_and_the_rest_is_uniform():
    def episodes(rows):
        return sample(None, favoured=(np.isin(np.arange(ROWS), rows), 0.6)).before["achieved_goal"][:, 0]

    # Episode 7 is in row 2, and row 0 holds the one that diverged.
    assert np.mean(episodes([0, 2]) == 7) == pytest.approx(0.6 + 0.4 * 3 / 14, abs=0.015)
    assert np.mean(episodes([0]) == 7) == pytest.approx(3 / 14, abs=0.015)


def test_an_episode_has_moved_if_its_end_misses_its_start():
    still = episode(1)
    still.observations["achieved_goal"][-1] = still.observations["achieved_goal"][0]
    moved = source.in_jax(Tagged(), HORIZON, "future").moved(stored([episode(0), still], [6, 6]))
    assert moved[:2].tolist() == [True, False]


CANDIDATES = {
    "final": lambda number, step: [(number, LENGTHS[number])],
    "future": lambda number, step: [(number, later) for later in range(step + 1, LENGTHS[number] + 1)],
    "episode": lambda number, step: [(number, any_) for any_ in range(1, LENGTHS[number] + 1)],
    "random": lambda number, step: [(other, any_) for other in LIVE for any_ in range(1, LENGTHS[other] + 1)],
}


@pytest.mark.parametrize("rule", replay.RULES)
def test_a_rule_draws_uniformly_from_its_own_goals_and_rewards_follow(rule):
    batch = sample(rule)
    at, goals = batch.before["achieved_goal"], batch.before["desired_goal"]
    for place in np.unique(at, axis=0):
        assert_uniform(goals[(at == place).all(1)], CANDIDATES[rule](*place))
    np.testing.assert_array_equal(batch.after["desired_goal"], goals)
    reached = (batch.after["achieved_goal"] == goals).all(1)
    assert 0 < reached.mean() < 1
    np.testing.assert_array_equal(batch.reward, np.where(reached, 0, -1))
    assert not batch.done.any()


def test_the_rest_keep_their_real_goal():
    real = (sample("future", 0.8).before["desired_goal"] == REAL_GOAL).all(1)
    assert real.mean() == pytest.approx(0.2, abs=0.015)


def test_an_ending_follows_the_new_goal_unless_the_goal_was_not_its_cause():
    env = Tagged()
    env.ends_on_success = True
    # Episode 0 ended at its goal, and 1 fell over. Both paid a cost that no goal changes.
    episodes = [episode(0, goal=(0, 3), done=True, cost=0.25), episode(1, done=True, cost=0.25)]
    batch = sample("episode", 0.5, stored(episodes, [3, 3]), env)
    after = batch.after["achieved_goal"]
    reached = (after == batch.after["desired_goal"]).all(1)
    assert (~reached & (after == (0, 3)).all(1)).any()
    np.testing.assert_array_equal(batch.done, reached | (after == (1, 3)).all(1))
    np.testing.assert_array_equal(batch.reward, np.where(reached, -0.25, -1.25))
