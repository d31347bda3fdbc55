"""A generation with hindsight: perturb, roll out, store, and learn from the store with goals relabelled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jars import spaces
from jars._base import counts, keys
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Moments, Scaling, Statistics
from jars.envs import fingerprint
from jars.envs.environment import Environment, as_environment
from jars.errors import JarsError, check_count, check_fraction, check_positive, unknown
from jars.goals.hindsight import explorer, replay, source, targets
from jars.goals.hindsight.replay import Buffer, Picks
from jars.policies import Policy
from jars.rollout import devices
from jars.rollout.episodes import Episode, Evaluate
from jars.rollout.population import Population, Results, Scores, SearchInfo, scores_of
from jars.search.evolution import Search
from jars.spaces.maps import OutputMap
from jars.strategies import base
from jars.strategies.base import Schedule

LEARNERS = ("auto", "dqn", "ddpg", "sac")


class Learning(NamedTuple):
    """What an update changes."""

    networks: PyTree  # {"policy": ..., "critic": ...}
    targets: PyTree  # their slow copies
    optimizer: optax.OptState
    reward_range: jax.Array  # [2], see `jars.goals.hindsight.targets`


class HindsightState(NamedTuple):
    """Everything that one generation with hindsight hands to the next."""

    learning: Learning
    buffer: Buffer
    statistics: Statistics
    key: jax.Array  # [2] uint32
    generation: jax.Array  # [] int32
    env_steps: jax.Array  # [2] uint32, the running total; see `jars._base.counts`
    output_map: OutputMap | None = None  # as in `SearchState`

    @property
    def params(self) -> PyTree:
        """The policy's current parameters."""
        return self.learning.networks["policy"]


def hindsight_search(
    env: Environment,
    policy: Policy,
    *,
    learner: str = "auto",
    relabel: str | None = "future",
    relabel_rate: float = 0.8,
    moved_rate: float = 0.0,
    num_directions: int = 16,
    noise_std: Schedule = 0.02,
    random_action_rate: float = 0.2,
    step_size: Schedule = 1e-3,
    updates: int = 40,
    batch_size: int = 256,
    buffer_episodes: int = 4096,
    discount: float = 0.95,
    target_rate: float = 0.01,
    critic_hidden: Sequence[int] = (128, 128),
    action_penalty: float = 0.1,
    horizon: int | None = None,
    normalize: bool = True,
    observation_clip: float | None = None,
    raw_units: bool = False,
    mesh: Mesh | None = None,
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
        learner: "dqn", "ddpg" or "sac". "auto" is DQN for a discrete choice, and otherwise DDPG.
        relabel: which achieved goal stands in: the episode's "final" one, one from the transition's
            "future" in its episode, any from its "episode", or a "random" one from the buffer. None turns
            hindsight off.
        relabel_rate: the fraction of transitions that are relabelled. The paper's k = 4 is 0.8.
        moved_rate: the fraction of transitions that are drawn only from episodes that moved the achieved
            goal. Where most leave an object untouched, the few others have all there is to learn.
        num_directions: half the population.
        noise_std: the deviation of the perturbations: a number, or a schedule over generations.
        random_action_rate: how often a member takes a uniformly random action.
        step_size: Adam's learning rate: a number, or a schedule over generations.
        updates: gradient steps in a generation.
        batch_size: transitions in each.
        buffer_episodes: how many of the latest episodes are kept.
        discount: of future rewards, below 1.
        target_rate: how far the target networks follow at each update.
        critic_hidden: the widths of the critic's layers.
        action_penalty: for DDPG, the weight of the actions' mean square in the policy's loss.
        horizon, normalize, observation_clip, raw_units: as for `policy_search`.
        mesh: devices to spread the population over. Each holds the whole buffer and repeats the updates.

    Example:
        >>> import jax, jars, jars.goals
        >>> search = jars.goals.hindsight_search(jars.make("bitflip-5"), jars.mlp(32), updates=2)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
        >>> sorted(info.metrics)
        ['loss', 'population_success_rate']
    """
    # Flax takes a moment to import, and `jars.make` has no need of it.
    from jars.goals.hindsight import learners

    env = as_environment(env)
    limit = env.horizon if horizon is None else horizon
    widths = tuple(critic_hidden) if isinstance(critic_hidden, list | tuple) else (critic_hidden,)
    _check_each(check_count, horizon=limit, num_directions=num_directions)
    _check_each(check_count, updates=updates, batch_size=batch_size)
    _check_each(check_fraction, relabel_rate=relabel_rate, random_action_rate=random_action_rate)
    _check_each(check_fraction, discount=discount, target_rate=target_rate, moved_rate=moved_rate)
    not_negative = functools.partial(check_positive, or_zero=True)
    _check_each(not_negative, noise_std=noise_std, step_size=step_size, action_penalty=action_penalty)
    check_count("buffer_episodes", buffer_episodes, least=2 * num_directions)
    for width in widths:
        check_count("a width in critic_hidden", width)
    if observation_clip is not None:
        check_positive("observation_clip", observation_clip)
    if discount == 1:
        raise JarsError("discount must be below 1")
    if learner not in LEARNERS:
        raise unknown("learner", learner, LEARNERS)
    if relabel not in (None, *replay.RULES):
        raise unknown("relabel rule", relabel, [*replay.RULES, "none"])
    if buffer_episodes * limit >= 2**31:
        raise JarsError("buffer_episodes times the horizon passes the limit of 2^31 transitions")
    devices.check(mesh)

    if jax.tree.leaves(policy.initial_state()):
        raise JarsError("hindsight learns from single transitions, so it needs a policy without memory")
    trained, world = fingerprint.origin_of(env, horizon=limit), _source(env, limit, relabel)
    size = 2 * num_directions
    controller = Controller.for_env(env, policy, observation_clip, raw_units=raw_units)
    controller = learners.squashing(controller) if learner == "sac" else controller
    controller.check_size()
    population, fitted = Population(size, limit, mesh=mesh), functools.cache(controller.with_map)
    adam = optax.adam(lambda update: base.value_at(step_size, update // updates))

    @functools.cache
    def learner_for(member: Controller) -> learners.Learner:
        if learner == "dqn" or (learner == "auto" and isinstance(member.actions, spaces.Discrete)):
            return learners.dqn(member, widths)
        return (
            learners.sac(member, widths)
            if learner == "sac"
            else learners.ddpg(member, widths, action_penalty)
        )

    # On the host, each of these has worker processes of its own.
    evaluator_for = functools.cache(world.evaluator)

    @functools.cache
    def recorder_for(member: Controller) -> Evaluate:
        return world.recorder(explorer.erratic(member, learner_for(member).spread))

    def explore(
        member: Controller,
        params: PyTree,
        scaling: Scaling,
        keys: jax.Array,
        horizons: jax.Array,
        critic: PyTree,
    ) -> Episode:
        spread = critic["spread"] if learner_for(member).spread else None
        plan = functools.partial(explorer.plan, member, limit, random_action_rate, spread)
        plans, starts = jax.vmap(plan)(params, keys)
        return recorder_for(member)(plans, scaling, starts, horizons)

    def roll_out(
        member: Controller, networks: PyTree, std: jax.Array, scaling: PyTree, *keys: jax.Array
    ) -> Results:
        def draw(key: jax.Array, params: PyTree, std: jax.Array, members: jax.Array) -> tuple[PyTree, None]:
            return base.antithetic_population(key, params, std, members), None

        centre, run = (keys[0], networks["policy"], std), functools.partial(explore, member)
        return population.play(draw, run, centre, scaling, keys[1], critic=networks["critic"])[1]

    # It refuses actions that do not suit it.
    learner_for(controller)

    def init(key: jax.Array, start: Actor | None = None) -> HindsightState:
        policy_key, critic_key, key = keys.split(key, 3)
        params, statistics = population.first_policy(controller, policy_key, start)
        output_map = controller.map_kept_from(start)
        member = fitted(output_map)
        networks = {"policy": params, "critic": learner_for(member).init(keys.threefry(critic_key))}
        learning = Learning(
            networks, jax.tree.map(jnp.copy, networks), adam.init(networks), targets.no_range()
        )
        any_key = keys.threefry(key)
        examples = networks, jnp.float32(0), controller.scaling(statistics), any_key, any_key
        like = jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], roll_out(member, *examples).recording))
        buffer, counters = replay.empty(buffer_episodes, like), (jnp.int32(0), counts.from_int(0))
        return HindsightState(learning, buffer, statistics, key, *counters, output_map)

    def pick(key: jax.Array, buffer: Buffer, count: int) -> Picks:
        is_even = isinstance(moved_rate, int | float) and not moved_rate
        favoured = None if is_even else (world.moved(buffer), moved_rate)
        return replay.pick(key, buffer, count, world.rule, relabel_rate, favoured)

    def update(
        loss_of: Callable, buffer: Buffer, scaling: Scaling, old: Learning, drawn: tuple[Picks, jax.Array]
    ) -> tuple[Learning, jax.Array]:
        batch, key = world.read(buffer, drawn[0]), drawn[1]
        reward_range = targets.widened(old.reward_range, discount, batch, world.at_goal(batch))
        backup = functools.partial(targets.backup, reward_range, batch, discount)
        loss, gradient = jax.value_and_grad(loss_of)(old.networks, old.targets, scaling, batch, backup, key)
        changes, optimizer = adam.update(gradient, old.optimizer)
        networks = optax.apply_updates(old.networks, changes)
        followers = optax.incremental_update(networks, old.targets, target_rate)
        return Learning(networks, followers, optimizer, reward_range), loss

    def moments(key: jax.Array, buffer: Buffer) -> Moments:
        """Of relabelled observations: a real goal that never varies would normalize all goals to 0."""
        features = jax.vmap(controller.features)(world.read(buffer, pick(key, buffer, size * limit)).before)
        features = features if controller.units is None else features / controller.units
        samples = jnp.full(len(features), buffer.lengths.any(), jnp.int32)
        return normalizer.pool(Moments(samples, features, jnp.zeros_like(features)))

    @jax.default_matmul_precision("highest")
    def step(state: HindsightState) -> tuple[HindsightState, SearchInfo]:
        key, noise_key, start_key, moments_key, picks_key = keys.threefry(keys.split(state.key, 5))
        member = fitted(state.output_map)
        with jax.named_scope("roll_out"):
            scaling = controller.exploring(state.statistics, normalize)
            std = jnp.float32(base.value_at(noise_std, state.generation))
            results = roll_out(member, state.learning.networks, std, scaling, noise_key, start_key)
        with jax.named_scope("store"):
            assert results.recording is not None
            buffer = replay.add(
                state.buffer, results.recording, jnp.where(jnp.isnan(results.returns), 0, results.steps)
            )
            statistics = state.statistics
            if normalize:
                statistics = normalizer.update(statistics, moments(moments_key, buffer))
        with jax.named_scope("learn"):
            picks = jax.tree.map(
                lambda x: x.reshape(updates, batch_size), pick(picks_key, buffer, updates * batch_size)
            )
            learn = functools.partial(
                update, learner_for(member).loss, buffer, controller.scaling(statistics)
            )
            noise_keys = jax.random.split(jax.random.fold_in(noise_key, size), updates)
            learned, losses = jax.lax.scan(learn, state.learning, (picks, noise_keys))
            sound = buffer.lengths.any() & jnp.isfinite(base.flatten(learned)[0]).all()
            learning = jax.tree.map(functools.partial(jnp.where, sound), learned, state.learning)
        # A discrete policy of NaNs would go on choosing, so a learner that diverges takes everyone with it.
        results = results._replace(returns=jnp.where(sound, results.returns, jnp.nan))
        info = population.report(
            results, loss=losses.mean(), **learner_for(member).metrics(learning.networks)
        )
        counters = state.generation + 1, counts.add(state.env_steps, info.env_steps)
        return HindsightState(
            learning, buffer, statistics, keys.words(key), *counters, state.output_map
        ), info

    def actor(state: HindsightState) -> Actor:
        return Actor(fitted(state.output_map), state.params, controller.scaling(state.statistics), trained)

    def score(state: HindsightState, key: jax.Array, episodes: int) -> Scores:
        return scores_of(evaluator_for(fitted(state.output_map)), actor(state), key, episodes, limit, mesh)

    return Search(init, step, actor, score)


def _source(env: Environment, horizon: int, relabel: str | None) -> source.Source:
    if env.host:
        # It loads Gymnasium.
        from jars.goals.hindsight import gym_source

        return gym_source.on_host(env, horizon, relabel)
    return source.in_jax(env, horizon, relabel)


def _check_each(check: Callable[[str, Any], None], **settings: Any) -> None:
    for name, value in settings.items():
        check(name, value)
