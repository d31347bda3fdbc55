"""The search with hindsight: its settings, and its collector and learner put together."""

from typing import Any

import jax
from jax.sharding import Mesh

from jars import spaces
from jars._base import declared
from jars.acting.actor import Actor, Controller
from jars.envs import fingerprint
from jars.envs.environment import Env, as_environment
from jars.errors import JarsError
from jars.goals import protocol
from jars.goals.hindsight import source
from jars.goals.hindsight.settings import HindsightSettings
from jars.policies import Policy
from jars.rollout import devices
from jars.rollout.population import Population
from jars.search.base import Search, compose


@declared.documented(HindsightSettings)
def hindsight_search(
    env: Env, policy: Policy | Actor, *, mesh: Mesh | None = None, **settings: Any
) -> Search:
    """Hindsight experience replay (Andrychowicz et al. 2017), with a perturbed population to explore.

    Each member plays one episode into a replay buffer. The centre policy then learns from the buffer, by
    DQN, by DDPG with twin critics or by SAC, towards the targets

        reward(goal) + discount * Q'(next observation, next action, goal)

    where the goal is often one that was in fact achieved. As in the paper, targets are clipped to what the
    rewards allow. Departures: the perturbations, the twin critics, DQN's double and dueling form, values
    that are rescaled to the paper's range whatever the rewards, and in JAX, relabelling when a transition
    is read and not when it is stored.

    Args:
        env: a goal task, such as `jars.make("bitflip")`, or a Gymnasium one from `jars.make`.
        policy: one without memory, such as `jars.mlp(activation="relu")`.
        mesh: devices to spread the population over. Each holds the whole buffer and repeats the updates.

    Example:
        >>> import jax, jars, jars.goals
        >>> search = jars.goals.hindsight_search(jars.make("bitflip-5"), jars.mlp(32), updates=2)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
        >>> sorted(info.metrics)
        ['loss', 'population_success_rate']
    """
    # Flax takes a moment to import, and `jars.make` has no need of it.
    from jars.goals.hindsight import collector, learner, losses

    env, own = as_environment(env), HindsightSettings(**settings)
    population = Population(2 * own.num_directions, own.horizon or env.horizon, mesh=mesh)
    if own.buffer_episodes * population.horizon >= 2**31:
        raise JarsError("buffer_episodes times the horizon passes the limit of 2^31 transitions")
    devices.check(mesh)
    controller = Controller.for_env(env, policy, own.observation_clip, raw_units=own.raw_units)
    if jax.tree.leaves(controller.policy.initial_state()):
        raise JarsError("hindsight learns from single transitions, so it needs a policy without memory")
    if env.host:
        # It loads Gymnasium.
        from jars.goals.hindsight import gym_source

        world = gym_source.on_host(env, population.horizon, own.relabel)
    else:
        env = protocol.adopt(env)
        world = source.in_jax(env, population.horizon, own.relabel)

    if own.learner == "sac" and isinstance(policy, Policy):
        controller = losses.squashing(controller)
    controller.check_size()
    widths = declared.widths(own.critic_hidden)
    if own.learner == "dqn" or (own.learner == "auto" and isinstance(controller.actions, spaces.Discrete)):
        loss = losses.dqn(controller, widths)
    elif own.learner == "sac":
        loss = losses.sac(controller, widths)
    else:
        loss = losses.ddpg(controller, widths, own.action_penalty)
    return compose(
        controller,
        collector.IntoTheBuffer(env, controller, population, world, loss.spread, own),
        learner.FromTheBuffer(controller, loss, world, own),
        fingerprint.origin_of(env, horizon=population.horizon),
        normalize=own.normalize,
    )
