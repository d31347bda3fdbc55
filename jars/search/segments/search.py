"""The search over segments: its collector and its learner, put together."""

from typing import Any

import jax
from jax.sharding import Mesh

from jars import spaces
from jars._base import declared
from jars.acting.actor import Actor, Controller
from jars.envs import fingerprint
from jars.envs.environment import Env, Environment, as_environment
from jars.errors import JarsError
from jars.policies import Policy
from jars.rollout import devices
from jars.rollout.population import Population
from jars.search.base import Search, compose
from jars.search.segments.collector import Ongoing
from jars.search.segments.learner import Clipped
from jars.search.segments.noise import noise_for
from jars.search.segments.settings import PpoSettings


@declared.documented(PpoSettings)
def ppo_search(env: Env, policy: Policy | Actor, *, mesh: Mesh | None = None, **settings: Any) -> Search:
    """Proximal policy optimization (Schulman et al. 2017), on worlds that carry on between updates.

    In a generation each world plays a short segment, with noise on the policy's outputs. A learned value
    stands for the rest of its episode, and gives each action an advantage A. The policy then climbs

        min(r * A, clip(r, 0.8, 1.2) * A)

    where r is the ratio of the action's likelihood now to what it was. Departures from the paper: the
    learning rate adapts so that a generation's KL divergence is `step_size`, the optimizer is SOAP and not
    Adam, and the value is rescaled to its targets. Evaluations and saved policies have no noise.

    Args:
        env: one that JAX can trace, from `jars.make` or with Brax's interface.
        policy: one without memory, such as `jars.mlp(activation="swish")`.
        mesh: devices to spread the worlds over. Each repeats the update.

    Example:
        >>> import jax, jars
        >>> search = jars.ppo_search(jars.make("lqr"), jars.mlp(16), population_size=32)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
        >>> int(info.env_steps) <= 32 * 16
        True
    """
    env, own = as_environment(env), PpoSettings(**settings)
    devices.check(mesh)
    controller = Controller.for_env(env, policy, own.observation_clip, raw_units=own.raw_units)
    controller.check_size()
    horizon, repeat = own.horizon or env.horizon, own.action_repeat or env.held_steps
    if error := objection(env, controller, repeat):
        raise error
    population = Population(own.population_size, own.segment_length * repeat, mesh=mesh)
    if population.most_steps >= 2**31:
        raise JarsError("population_size times a segment's steps passes the limit of 2^31 a generation")

    privileged: spaces.Layout = ()
    if env.privileged:
        first = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        privileged = spaces.layout_of(jax.eval_shape(env.privileged, first))
    noise = noise_for(controller, own.noise_std)
    return compose(
        controller,
        Ongoing(env, controller, noise, population, horizon, repeat, own),
        Clipped(controller, noise, privileged, own),
        fingerprint.origin_of(env, horizon=horizon, action_repeat=repeat),
        normalize=own.normalize,
    )


def objection(env: Environment, controller: Controller, action_repeat: int) -> JarsError | None:
    """Why PPO cannot train this policy here, if it cannot."""
    if env.host:
        return JarsError(
            f"ppo needs an environment that JAX can trace, and {env.label} runs on the host: "
            "use an evolution strategy, such as ars"
        )
    if jax.tree.leaves(jax.eval_shape(lambda: controller.policy.initial_state())):
        return JarsError("ppo learns from single steps, so it needs a policy without memory", "policy")
    if controller.mask and action_repeat > 1:
        return JarsError("ppo cannot repeat actions that a mask may make illegal", "action_repeat")
    return None
