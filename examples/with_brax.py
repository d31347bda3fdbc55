"""Brax's PPO and SAC on jars' physics."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from brax.training.agents.ppo import train as ppo
from brax.training.agents.sac import train as sac

import jars

# Brax 0.14.2 calls this function, which JAX 0.10 has removed.
jax.device_put_replicated = lambda tree, devices: jax.pmap(lambda _: tree, devices=devices)(
    jnp.arange(len(devices))
)


def show(steps: int, metrics: dict[str, Any]) -> None:
    print(f"{steps} steps: return {metrics['eval/episode_reward']:.0f}")


def train(env: Any, rounds: int, report: Callable[[Callable[..., Any]], Any] = lambda policy: None) -> None:
    """`report` gets the policy after each round."""

    def give(steps: int, make_policy: Callable[..., Any], params: Any) -> None:
        policy = jax.jit(make_policy(params, deterministic=True))
        report(lambda seen: policy(seen, jax.random.key(0))[0])

    sizes = {
        "num_envs": 256,
        "unroll_length": 16,
        "batch_size": 64,
        "num_minibatches": 8,
        "num_eval_envs": 16,
    }
    learning = {"num_updates_per_batch": 2, "learning_rate": 1e-3, "discounting": 0.97, "entropy_cost": 1e-3}
    ppo.train(
        env,
        num_timesteps=rounds * 2**17,
        num_evals=rounds + 1,
        episode_length=env.horizon,
        normalize_observations=True,
        progress_fn=show,
        policy_params_fn=give,
        **sizes | learning,
    )


if __name__ == "__main__":
    pendulum = jars.make("inverted_pendulum")
    train(pendulum, rounds=2)
    sizes = {"num_envs": 16, "batch_size": 64, "min_replay_size": 512, "num_eval_envs": 16}
    sac.train(
        pendulum, 20_000, 100, num_evals=2, learning_rate=1e-3, discounting=0.97, progress_fn=show, **sizes
    )
