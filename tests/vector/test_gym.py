"""`jars.vector_env`, against Gymnasium's own environments, vectors and wrappers."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.wrappers import vector as wrappers

import jars
from jars.errors import JarsWarning

MODES = ["NextStep", "SameStep", "Disabled"]
WHOLE = {"exclude_current_positions_from_observation": False}

TASK = jars.Task(
    model="""<mujoco><worldbody><body><joint name="j" type="slide" axis="1 0 0"/><geom size="0.1"/></body>
    </worldbody><actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>""",
    start=lambda key, qpos, qvel: (jax.random.uniform(key, (1,)), qvel),
    observation=lambda data: {"place": data.qpos, "speed": data.qvel},
    reward=lambda before, action, after: action[0],
    done=lambda data: data.ctrl[0] > 0.9,
    outcomes=lambda data: {"push": data.ctrl[0]},
    horizon=3,
)


def stepped(envs, *actions):
    return envs.step(np.array(actions)[:, None])


class Following(gymnasium.Wrapper):
    """Starts each episode where jars did, and each step too, so that rounding cannot add up."""

    def reset(self, **options):
        self.env.reset()
        return self.follow(), {}

    def follow(self):
        own, seen = self.unwrapped, self.source()
        own.set_state(seen[: own.model.nq], seen[own.model.nq :][: own.model.nv])
        return own._get_obs()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["InvertedPendulum-v5", pytest.param("Hopper-v5", marks=pytest.mark.slow)])
def test_it_gives_what_gymnasiums_vector_does_across_resets(name, mode):
    options = {"max_episode_steps": 20} | (WHOLE if name == "Hopper-v5" else {})
    ours = gymnasium.make_vec(f"jars/{name}", 5, autoreset_mode=mode, **options)
    theirs = gymnasium.vector.SyncVectorEnv(
        [lambda: Following(gymnasium.make(name, **options))] * 5, autoreset_mode=mode
    )
    assert (
        ours.action_space == theirs.action_space and ours.metadata["autoreset_mode"] == theirs.autoreset_mode
    )
    seen, endings = ours.reset(seed=3)[0], np.zeros(2)
    for world, env in enumerate(theirs.envs):
        env.source = lambda world=world: seen[world]
    theirs.reset()
    ours.action_space.seed(0)
    for _ in range(80):
        actions = 0.5 * ours.action_space.sample()
        seen, rewards, *flags, info = ours.step(actions)
        wanted, their_rewards, *their_flags, their_info = theirs.step(actions)
        assert seen in ours.observation_space
        np.testing.assert_allclose(seen, wanted, atol=2e-3)
        np.testing.assert_allclose(rewards, their_rewards, atol=1e-3)
        np.testing.assert_array_equal(flags, their_flags)
        endings += np.sum(flags, 1)
        if (ended := np.any(flags, 0)).any() and mode == "SameStep":
            np.testing.assert_array_equal(info["_final_obs"], their_info["_final_obs"])
            final = (np.stack(x["final_obs"][ended]) for x in (info, their_info))
            np.testing.assert_allclose(*final, atol=2e-3)
        if ended.any() and mode == "Disabled":
            seen = ours.reset(options={"reset_mask": ended})[0]
            np.testing.assert_allclose(seen, theirs.reset(options={"reset_mask": ended})[0], atol=2e-3)
        for env in theirs.envs:
            env.follow()
    assert endings.all()


def test_a_worlds_episodes_depend_on_its_own_seed_alone():
    few, many = jars.vector_env(TASK, 2), jars.vector_env(TASK, 70)
    first = many.reset(seed=10)[0]["place"]
    assert len(np.unique(first)) == 70
    np.testing.assert_array_equal(few.reset(seed=[79, 11])[0]["place"], first[[69, 1]])
    second = many.reset()[0]["place"]
    np.testing.assert_array_equal(few.reset()[0]["place"], second[[69, 1]])
    assert not np.isin(second, first).any()
    np.testing.assert_array_equal(many.reset(seed=10)[0]["place"], first)
    assert not np.isin(few.reset(seed=2**32 + 10)[0]["place"], first).any()
    assert not np.isin(*(jars.vector_env(TASK, 2).reset()[0]["place"] for _ in range(2))).any()


def test_outcomes_and_both_flags_come_with_an_episodes_end():
    envs = jars.vector_env(TASK, 3, autoreset_mode="same_step")
    kept = envs.reset(seed=0)[0]
    copy = jax.tree.map(np.copy, kept)
    assert stepped(envs, 0, 0, 0)[4] == {}
    info = stepped(envs, 0, 0, 1)[4]["final_info"]
    assert (info["push"].tolist(), info["_push"].tolist()) == ([0, 0, 1], [False, False, True])
    seen, _, terminated, truncated, info = stepped(envs, 0.5, 1, 0)
    assert (terminated.tolist(), truncated.tolist()) == ([False, True, False], [True, True, False])
    assert info["final_obs"][0]["speed"] > 0 == seen["speed"][0] and info["final_obs"][2] is None
    jax.tree.map(np.testing.assert_array_equal, kept, copy)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_world_that_diverges_is_truncated_and_starts_again(mode):
    envs = jars.vector_env(TASK, 2, autoreset_mode=mode)
    before = envs.reset(seed=0)[0]
    with pytest.warns(JarsWarning, match="diverged"):
        seen, rewards, terminated, truncated, info = stepped(envs, np.nan, 0.5)
    assert (rewards.tolist(), terminated.any(), truncated.tolist()) == ([0, 0.5], False, [True, False])
    last = info["final_obs"][0]["place"] if mode == "SameStep" else seen["place"][0]
    assert last == before["place"][0] and info.get("final_info", info)["diverged"].tolist() == [True, False]
    seen, rewards, *flags, info = stepped(envs, 0.25, 0.5)
    assert np.isfinite(seen["place"]).all() and not np.any(flags) and not info
    assert rewards[0] == (0.25 if mode == "SameStep" else 0)


def test_each_episode_is_randomized_anew():
    envs, speeds = jars.vector_env(TASK, 2, randomize={"mass": (0.5, 2)}), []
    for _ in range(2):
        envs.reset()
        speeds += [stepped(envs, 0.5, 0.5)[0]["speed"]]
    assert len(np.unique(speeds)) == 4


def test_gymnasiums_wrappers_work_on_it():
    envs = wrappers.RecordEpisodeStatistics(jars.vector_env(TASK, 2))
    envs = wrappers.NormalizeObservation(wrappers.FlattenObservation(wrappers.ClipAction(envs)))
    envs = wrappers.DictInfoToList(wrappers.NormalizeReward(envs))
    envs.reset(seed=0)
    for _ in range(2):
        infos = [stepped(envs, -7, 0.5)[4] for _ in range(4)][2]
        assert [(x["episode"]["r"], x["episode"]["l"], x["push"]) for x in infos] == [
            (-3, 3, -1),
            (1.5, 3, 0.5),
        ]


def test_discrete_actions_and_goals_have_their_spaces():
    envs = jars.vector_env("bitflip-4", 3)
    seen, _ = envs.reset(seed=0)
    assert seen in envs.observation_space and envs.single_action_space == gymnasium.spaces.Discrete(4)
    flipped = envs.step([0, 1, 3])[0]["achieved_goal"] != seen["achieved_goal"]
    np.testing.assert_array_equal(flipped, np.eye(4)[[0, 1, 3]])
    with pytest.raises(jars.JarsError, match="from 0 to below 4"):
        envs.step([0, 4, 1])


def test_a_gymnax_task_steps_as_gymnasiums_does():
    envs, theirs = jars.vector_env("gymnax:CartPole-v1", 2), gymnasium.make("CartPole-v1").unwrapped
    theirs.reset()
    theirs.state, ended = envs.reset(seed=0)[0][1], False
    while not ended:
        wanted, reward, ended, *_ = theirs.step(1)
        seen, rewards, terminated, *_ = envs.step([0, 1])
        np.testing.assert_allclose(seen[1], wanted, atol=1e-5)
        assert (rewards[1], terminated[1]) == (reward, ended)


def test_a_held_action_earns_the_rewards_of_all_its_steps():
    envs = jars.vector_env(jars.make(TASK).replace(held_steps=2), 1, max_episode_steps=2)
    envs.reset()
    assert [(x[1][0], x[3][0]) for x in (stepped(envs, 0.25), stepped(envs, 0.25))] == [
        (0.5, False),
        (0.5, True),
    ]


def test_each_world_has_its_own_picture():
    envs = jars.vector_env("inverted_pendulum", 2, render_mode="rgb_array", reset_noise_scale=0.0)
    envs.reset()
    first = envs.render()
    np.testing.assert_array_equal(*first)
    assert first[0].shape == (270, 480, 3) and first[0].dtype == np.uint8 and np.ptp(first[0]) > 50
    stepped(envs, 3, -3), stepped(envs, 3, -3)
    assert not np.array_equal(*envs.render())


def test_mistakes_are_named():
    envs = jars.vector_env(TASK, 2, autoreset_mode="Disabled")
    for cause, mistake in {
        "call reset first": lambda: stepped(envs, 0, 0),
        "first reset must be of all": lambda: envs.reset(options={"reset_mask": np.array([True, False])}),
        "reset_mask must be 2 booleans": lambda: envs.reset(options={"reset_mask": [0, 1]}),
        "and not low": lambda: envs.reset(options={"low": 0}),
        "a list of 2": lambda: envs.reset(seed=[1, 2, 3]),
        "seed must be a whole number from 0": lambda: envs.reset(seed=-1),
        r"shape \(2,\), and these worlds take \(2, 1\)": lambda: envs.step(jnp.zeros(2)),
        "world 1 has ended": lambda: (envs.reset(), stepped(envs, 0, 1), stepped(envs, 0, 0)),
        "num_envs must be": lambda: jars.vector_env("lqr", 0),
        "unknown autoreset_mode": lambda: jars.vector_env("lqr", autoreset_mode="never"),
        "render_mode must be": lambda: jars.vector_env("lqr", render_mode="human"),
        "nothing to render": lambda: jars.vector_env("lqr", render_mode="rgb_array"),
        "runs outside JAX": lambda: jars.vector_env("gym:CartPole-v1"),
    }.items():
        with pytest.raises(jars.JarsError, match=cause):
            mistake()
