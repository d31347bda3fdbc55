"""SB3's and rsl_rl's interfaces against `jars.vector_env`, and each library's example. Most need an extra."""

import importlib
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jars
from benchmarks.harness import in_gymnasium
from benchmarks.learning.own_learners import mean_return
from jars.errors import JarsWarning

EXAMPLES = Path(__file__).parents[2] / "examples"

TASK = jars.Task(
    model="""<mujoco><worldbody><body><joint name="j" type="slide" axis="1 0 0"/><geom size="0.1"/></body>
    </worldbody><actuator><motor joint="j" ctrlrange="-1 1"/></actuator></mujoco>""",
    observation=lambda data: data.qvel,
    privileged=lambda data: data.qpos + 7,
    reward=lambda before, action, after: action[0],
    done=lambda data: data.ctrl[0] > 0.9,
    outcomes=lambda data: {"push": data.ctrl[0]},
    horizon=3,
)
ACTIONS = np.random.default_rng(0).choice(np.float32([-0.5, 0.25, 0.5, 1]), (12, 4, 1))


def needing(library):
    return pytest.importorskip(library, reason='needs pip install -e ".[test-learners]"')


def wanted_steps():
    envs = jars.vector_env(TASK, 4, autoreset_mode="SameStep")
    envs.reset(seed=5)
    steps = [envs.step(actions) for actions in ACTIONS]
    assert np.any([x[2] & x[3] for x in steps]) and np.any([~x[2] & x[3] for x in steps])
    return steps


@pytest.mark.parametrize(("module", "library"), [("sb3", "stable_baselines3"), ("rsl_rl", "rsl_rl")])
def test_a_missing_library_is_named(module, library, monkeypatch):
    for name in [name for name in sys.modules if name.startswith((f"jars.vector.{module}", library))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(jars.JarsError, match="pip install"):
        importlib.import_module(f"jars.vector.{module}")


def test_sb3_gets_last_observations_time_limits_and_episodes():
    needing("stable_baselines3")
    from jars.vector.sb3 import VecEnv

    envs, totals = VecEnv(TASK, 4), np.zeros(4)
    envs.seed(5)
    envs.reset()
    for actions, (seen, rewards, terminated, truncated, info) in zip(ACTIONS, wanted_steps(), strict=True):
        *found, infos = envs.step(actions)
        np.testing.assert_equal(found, [seen, rewards, terminated | truncated])
        totals += rewards
        for world in np.flatnonzero(found[2]):
            own = infos[world]
            assert own["terminal_observation"] == info["final_obs"][world] and own["push"] == actions[world]
            assert (own["TimeLimit.truncated"], own["episode"]["r"]) == (not terminated[world], totals[world])
        totals[found[2]] = 0
        assert [bool(x) for x in infos] == found[2].tolist()


def test_rsl_rl_gets_time_outs_and_both_groups():
    needing("rsl_rl")
    import torch

    from jars.vector.rsl_rl import VecEnv

    envs = VecEnv(TASK, 4, seed=5)
    for actions, (seen, rewards, terminated, truncated, info) in zip(ACTIONS, wanted_steps(), strict=True):
        groups, *found, extras = envs.step(torch.from_numpy(actions))
        ours = [x.numpy() for x in (groups["policy"], *found, extras["time_outs"])]
        np.testing.assert_equal(ours, [seen, rewards, terminated | truncated, truncated & ~terminated])
        np.testing.assert_allclose(groups["privileged"], 7, atol=0.2)
        for world in np.flatnonzero(found[1]):
            assert extras["final_obs"]["policy"][world].numpy() == info["final_obs"][world]
    envs = VecEnv(TASK, 2)
    envs.episode_length_buf = torch.tensor([2, 0])
    assert envs.step(torch.zeros(2, 1))[3]["time_outs"].tolist() == [True, False]
    with pytest.warns(JarsWarning, match="diverged"):
        extras = envs.step(torch.tensor([[0], [np.nan]]))[3]
    assert extras["final_obs"]["privileged"].isfinite().all() and extras["time_outs"].tolist() == [
        False,
        True,
    ]


def test_sb3_relabels_goals_by_the_tasks_reward():
    sb3 = needing("stable_baselines3")
    from jars.vector.sb3 import VecEnv

    envs = VecEnv("bitflip-3", 2)
    model = sb3.DQN(
        "MultiInputPolicy", envs, replay_buffer_class=sb3.HerReplayBuffer, buffer_size=500, seed=0
    )
    batch = model.learn(120).replay_buffer.sample(64)
    reached = (batch.next_observations["achieved_goal"] == batch.next_observations["desired_goal"]).all(1)
    assert batch.rewards[reached].min() > batch.rewards[~reached].max()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "library"), [("sb3", "stable_baselines3"), ("rsl_rl", "rsl_rl")])
def test_an_example_learns_to_balance_the_pole_in_gymnasium(name, library):
    needing(library)
    import gymnasium
    import torch

    torch.set_num_threads(1)
    example, policies = runpy.run_path(str(EXAMPLES / f"with_{name}.py")), []
    example["train"](example["VecEnv"]("inverted_pendulum", 256), 2, policies.append)
    real = gymnasium.vector.SyncVectorEnv([lambda: in_gymnasium.make("inverted_pendulum")] * 4)
    assert mean_return(real, policies[-1]) > 500


@pytest.mark.slow
def test_braxs_ppo_and_sac_learn(tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "with_brax.py"], cwd=tmp_path, text=True)
    returns = [float(line.split()[-1]) for line in printed.splitlines() if " steps: return " in line]
    ppo, sac = returns[:3], returns[3:]
    assert ppo[0] < 50 and ppo[-1] > 500 and sac[-1] > 2 * sac[0]


@pytest.mark.slow
def test_weights_and_biases_gets_every_generation(tmp_path):
    needing("wandb")
    quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    subprocess.run(
        [sys.executable, EXAMPLES / "with_wandb.py"], cwd=tmp_path, env=os.environ | quiet, check=True
    )
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert log.read_bytes().count(b"mean_return") >= 20 and b"policy.npz" in log.read_bytes()
