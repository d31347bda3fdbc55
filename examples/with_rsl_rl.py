"""rsl_rl's PPO on jars' physics. It needs `pip install rsl-rl-lib`."""

from collections.abc import Callable
from typing import Any

import torch
from rsl_rl.runners import OnPolicyRunner

from jars.vector.rsl_rl import VecEnv


def train(envs: Any, rounds: int, report: Callable[[Callable[..., Any]], Any] = lambda policy: None) -> None:
    """`report` gets the policy after each round."""
    network = {"class_name": "MLPModel", "hidden_dims": [64, 64], "obs_normalization": True}
    # Its defaults suit rewards that are far below 1.
    unscaled = {"use_clipped_value_loss": False, "schedule": "fixed"}
    config = {
        "num_steps_per_env": 32,
        "obs_groups": {"actor": ["policy"], "critic": list(envs.get_observations().keys())},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}},
        "critic": dict(network),
        "algorithm": {"class_name": "PPO", "gamma": 0.98, "entropy_coef": 0.001} | unscaled,
    }
    torch.manual_seed(0)
    runner = OnPolicyRunner(envs, config)

    @torch.inference_mode()
    def policy(seen: Any) -> Any:
        return runner.get_inference_policy()({"policy": torch.as_tensor(seen, dtype=torch.float32)}).numpy()

    for round_ in range(rounds):
        runner.learn(16, init_at_random_ep_len=not round_)
        print(f"{(round_ + 1) * 16 * 32 * envs.num_envs} steps")
        report(policy)


if __name__ == "__main__":
    train(VecEnv("inverted_pendulum", 256, seed=0), rounds=2)
