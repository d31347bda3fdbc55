"""Hindsight on Gymnasium's goal environments."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation, TransformReward
from gyms import Corridor, EndingCorridor

import jars
from jars.envs.adapters.gym_spaces import World
from jars.goals import hindsight_search
from jars.goals.hindsight import gym_judge, gym_source, replay

SMALL = {"updates": 2, "batch_size": 8, "buffer_episodes": 128, "critic_hidden": [4], "horizon": 10}


@pytest.fixture(autouse=True)
def _one_worker(monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "1")


@pytest.mark.parametrize(("kind", "rule"), [(EndingCorridor, "future"), (Corridor, "episode")])
@pytest.mark.slow
def test_a_relabelled_step_is_what_the_environment_says_of_it(kind, rule):
    env = jars.make(kind(discrete=True))
    search = hindsight_search(
        env, jars.linear(), relabel=rule, num_directions=64, random_action_rate=1, **SMALL
    )
    state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    env.close()
    source, buffer = gym_source.on_host(env, 10, rule), state.collector
    picks = replay.pick(jax.random.key(1), buffer, 4000, source.rule, 0.8)
    batch, picks = jax.device_get((source.read(buffer, picks), picks))

    time, here, goal = (batch.after[key][:, 0] for key in ("observation", "achieved_goal", "desired_goal"))
    np.testing.assert_array_equal(time, picks.transitions.step + 1)
    np.testing.assert_array_equal(here - batch.before["achieved_goal"][:, 0], batch.action - 1)
    np.testing.assert_array_equal(batch.before["desired_goal"][:, 0], goal)
    arrived, fell = here == goal, here == -3
    np.testing.assert_allclose(batch.reward, np.where(arrived, 1 / time, -1) - 5 * fell, atol=1e-6)
    # Without compute_terminated, only the real goal is known to end an episode. Time never does.
    np.testing.assert_array_equal(
        batch.done, fell | (arrived & ((kind is EndingCorridor) | ~picks.relabelled))
    )
    assert (arrived & picks.relabelled).any() and ((time == 8) & ~batch.done).any()

    paths, lengths = (
        np.asarray(buffer.episodes.observations["achieved_goal"][..., 0]),
        np.asarray(buffer.lengths),
    )
    later = [
        new in paths[row, step + 1 : lengths[row] + 1]
        for row, step, new in zip(*(x[picks.relabelled] for x in (*picks.transitions, goal)), strict=True)
    ]
    assert all(later) == (rule == "future")
    real = np.asarray(buffer.episodes.observations["desired_goal"][:, 0, 0])
    assert info.metrics["population_success_rate"] == pytest.approx(np.mean(paths[:, -1] == real))
    assert np.asarray(source.moved(buffer)).tolist() == (paths[:, -1] != 0).tolist()


@pytest.mark.slow
def test_the_command_learns_by_sac_and_a_resume_keeps_the_buffer(jars_command, outcome, metrics, tmp_path):
    gymnasium.register("Corridor-v0", "gyms:EndingCorridor", max_episode_steps=8)
    options = "{learner: sac, critic_hidden: [32, 32], batch_size: 64, discount: 0.8}"
    run = ("train", "gym:Corridor-v0", "--strategy=hindsight", "--strategy-options", options, "--no-report")
    try:
        jars_command(*run, "--iterations=30", "--out", tmp_path / "whole")
        jars_command(*run, "--iterations=10", "--out", tmp_path / "parts")
        jars_command("train", tmp_path / "parts", "--resume", "--iterations=30")
    finally:
        del gymnasium.registry["Corridor-v0"]
    assert outcome(tmp_path / "whole") == outcome(tmp_path / "parts")
    assert metrics(tmp_path / "whole")[-1]["success_rate"] == 1


def changed(**attributes):
    return type("Mine", (Corridor,), attributes)()


def doubled(seen):
    return {key: 2 * x for key, x in seen.items()}


def unfinished(*arguments):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "options", "expected"),
    [
        (lambda: "gym:CartPole-v1", {}, "CartPole-v1 has no observation, achieved_goal, desired_goal"),
        (lambda: changed(compute_reward=None), {}, "Mine is not a goal task: it has no compute_reward"),
        (lambda: changed(compute_reward=unfinished), {}, "it has no compute_reward"),
        (
            lambda: changed(compute_terminated=lambda self, a, b: 0),
            {},
            r"Mine.compute_terminated\(.*TypeError",
        ),
        (lambda: TransformReward(Corridor(), abs), {}, "the wrapper TransformReward changes rewards"),
        (lambda: TransformObservation(Corridor(), doubled, None), {}, "TransformObservation changes goals"),
        (Corridor, {"relabel": "random"}, "final, future, episode or none"),
    ],
)
def test_what_is_lacking_is_named(make, options, expected):
    with pytest.raises(jars.JarsError, match=expected) as error:
        hindsight_search(jars.make(make()), jars.linear(), **options)
    assert "\n" not in str(error.value)


def test_without_is_success_it_says_that_there_is_no_rate():
    with pytest.warns(jars.errors.JarsWarning, match="no is_success"):
        search = hindsight_search(jars.make(Corridor(tells=False)), jars.linear(), **SMALL)
    state = jax.eval_shape(search.init, jax.random.key(0))
    assert jax.eval_shape(lambda x: search.score(x, jax.random.key(0), 2), state).outcomes == {}


def relabelled(env, actions):
    """The rewards and ends of one episode's steps, each with the episode's last place as its goal."""
    world = World(env)
    world.reset(1)
    world.step([0.0])
    in_batches = gym_judge.needs_batches(env, world.last)
    gym_judge.check_wrappers("it", env)
    world.reset(1)
    env.unwrapped.seen["desired_goal"][:] = 2
    first, notes = world.latest(), []
    for action in actions:
        world.step([action])
        notes.append(gym_source._note(in_batches, world))
    found = gym_source._recording(len(actions), "final", in_batches, world, first, notes, 0).relabels
    return found.rewards[:, 0].tolist(), found.done[:, 0].tolist()


class Restless(Corridor):
    """Moves the goal on arrival, and goes on."""

    def step(self, action):
        seen, reward, arrived, *rest = super().step(action)
        seen["desired_goal"] -= 9 * arrived
        return seen, reward, False, *rest


class Doubling(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

    def compute_reward(self, *arguments):
        return 2 * self.env.compute_reward(*arguments)


def of_a_batch(self, achieved, desired, infos):
    return np.where(np.linalg.norm(achieved - desired, axis=1) < 0.4, [info["prize"] for info in infos], -1)


@pytest.mark.parametrize(
    ("make", "actions", "rewards"),
    [
        (Restless, [1, 1, -1, -1], [-1, -1, -1, 1 / 4]),
        (lambda: changed(compute_reward=of_a_batch), [1, -1], [-1, 1 / 2]),
        (lambda: Doubling(Corridor()), [1, -1], [-2, 1]),
        # The real goal ended this one, though only the reward tells so.
        (lambda: Corridor(tells=False), [1, 1], [-1, 1 / 2]),
    ],
)
def test_other_ways_to_write_a_goal_task(make, actions, rewards):
    assert relabelled(make(), actions) == (rewards, [False] * len(actions))


def test_a_method_that_reads_the_environments_state_is_refused():
    fallen = changed(compute_terminated=lambda self, *_: self.seen["achieved_goal"][0] <= -3)
    with pytest.raises(jars.JarsError, match="compute_terminated gave two answers"):
        relabelled(fallen, [-1, -1, -1])


def test_a_reward_that_compute_reward_does_not_explain_gets_a_warning():
    with pytest.warns(jars.errors.JarsWarning, match="paid -1, where its compute_reward gives -3"):
        gym_source.on_host(jars.make(changed(compute_reward=lambda *_: -3)), 10, "future")
