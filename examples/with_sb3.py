"""Stable-Baselines3's PPO on jars' physics. It needs `pip install stable-baselines3`."""

from collections.abc import Callable
from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from jars.vector.sb3 import VecEnv


def train(envs: Any, rounds: int, report: Callable[[Callable[..., Any]], Any] = lambda policy: None) -> None:
    """`report` gets the policy after each round."""
    envs = VecNormalize(envs)
    # Many worlds want short rollouts and large batches.
    settings = {"n_steps": 32, "batch_size": 1024, "n_epochs": 5, "learning_rate": 1e-3, "gamma": 0.98}
    model = PPO("MlpPolicy", envs, policy_kwargs={"log_std_init": -1}, seed=0, **settings)
    for round_ in range(rounds):
        model.learn(16 * 32 * envs.num_envs, reset_num_timesteps=not round_)
        returns = [episode["r"] for episode in model.ep_info_buffer] or [0]
        print(f"{model.num_timesteps} steps: return {sum(returns) / len(returns):.0f}")
        report(lambda seen: model.predict(envs.normalize_obs(seen), deterministic=True)[0])


if __name__ == "__main__":
    train(VecEnv("inverted_pendulum", 256), rounds=2)
