"""Model-predictive control by sampling (MPPI), with no training: HalfCheetah runs on MuJoCo itself.

At each step it tries 128 noisy plans on jars' physics, and averages them by their returns.
"""

import gymnasium
import jax
import jax.numpy as jnp

import jars
import jars.kernels

PLANS, AHEAD, NOISE, TEMPERATURE, STEPS = 128, 16, 0.5, 0.3, 100
model = jars.make("halfcheetah")


def total_reward(qpos: jax.Array, qvel: jax.Array, plan: jax.Array) -> jax.Array:
    def step(state: object, action: jax.Array) -> tuple[object, jax.Array]:
        state = model.step(state, action)
        return state, state.reward

    return jax.lax.scan(step, model.state_at(qpos, qvel), plan)[1].sum()


@jax.jit
def replan(key: jax.Array, qpos: jax.Array, qvel: jax.Array, plan: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The action to take now, and the plan from the next step on."""
    plans = jnp.clip(plan + NOISE * jax.random.normal(key, (PLANS, *plan.shape)), -1, 1)
    # `lanes` is `jax.vmap` as one kernel.
    returns = jars.kernels.lanes(total_reward, in_axes=(None, None, 0))(qpos, qvel, plans)
    plan = jnp.tensordot(jax.nn.softmax(returns / TEMPERATURE), plans, 1)
    return plan[0], jnp.pad(plan[1:], ((0, 1), (0, 0)))


if __name__ == "__main__":
    env = gymnasium.make("HalfCheetah-v5")
    env.reset(seed=0)
    data, plan = env.unwrapped.data, jnp.zeros((AHEAD, model.action_size))
    for key in jax.random.split(jax.random.key(0), STEPS):
        action, plan = replan(key, data.qpos, data.qvel, plan)
        env.step(jax.device_get(action))
    print(f"mean speed on MuJoCo, in m/s: {data.qpos[0] / data.time:.2f}")
