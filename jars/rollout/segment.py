"""One policy in one world, for a segment of an episode. A whole episode is the longest segment."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import sums, varying
from jars._base.sums import Sum
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import Moments, OffsetScaling, RewardScaling, ScaledReturn, Scaling
from jars.envs.environment import ABSURD, LARGEST_OBSERVATION, Environment
from jars.kernels import real_numbers

# An observation that has grown this many times over has blown up.
_BLOWN_UP = 1e6


class Behaviour(NamedTuple):
    """What a segment is played with. In a batch each world has its own `params`, and all share the rest."""

    params: PyTree
    scaling: Scaling | OffsetScaling
    reward_scaling: RewardScaling | None = None
    shared: PyTree = None  # if given, the policy takes the pair `(shared, params)` as its parameters


class Carry(NamedTuple):
    """An episode between two segments."""

    world: PyTree  # the environment's state
    memory: PyTree  # the policy's
    held: jax.Array | None  # the action, where it is repeated
    length: jax.Array  # [] int32, steps so far
    total: Sum  # [], the reward so far
    scaled: ScaledReturn
    diverged: jax.Array  # [] bool
    horizon: jax.Array  # [] int32
    limit: jax.Array  # [], from which an observation has blown up. The first segment sets it


class Recording(NamedTuple):
    """A segment step by step. Entries past the episode's end repeat the last, and rewards there are 0."""

    observations: PyTree  # [steps + 1, ...]
    actions: jax.Array  # [steps, ...]
    rewards: jax.Array  # [steps]
    done: jax.Array  # [] bool, whether the episode has terminated
    privileged: PyTree = None  # [steps + 1, ...], where the environment has such observations
    relabels: PyTree = None  # only from the host; see `jars.goals.hindsight.gym_source`


class Segment(NamedTuple):
    """How a segment went. Nothing after its episode's end counts."""

    # Of the episode so far.
    total: Sum  # []
    length: jax.Array  # [] int32
    terminated: jax.Array  # [] bool, the world has ended it
    truncated: jax.Array  # [] bool, only a time limit has
    diverged: jax.Array  # [] bool; if so, the rewards and the moments mean nothing
    outcomes: dict[str, jax.Array]

    # Of this segment alone, so that those of an episode's segments add up.
    steps: jax.Array  # [] int32
    moments: Moments  # of the observations that the policy acted on
    shortfalls: dict[str, jax.Array]  # how often the physics fell short, by kind
    scaled: ScaledReturn | None = None  # only where rewards are scaled
    recording: Recording | None = None


@dataclasses.dataclass(frozen=True)
class Player:
    """Plays a policy in one world.

    Attributes:
        action_repeat: for how many steps an action is held.
        recorded_steps: if given, each segment has a recording of this length, and always costs so many steps.
    """

    env: Environment
    controller: Controller
    action_repeat: int = 1
    recorded_steps: int | None = None

    def reset(self, key: jax.Array, horizon: jax.Array | int) -> Carry:
        """The start of an episode of at most `horizon` steps."""
        controller = self.controller
        return Carry(
            world=self.env.reset(key),
            memory=controller.policy.initial_state(),
            held=jnp.asarray(controller.actions.example()) if self.action_repeat > 1 else None,
            length=jnp.int32(0),
            total=sums.zero(),
            scaled=normalizer.no_rewards(),
            diverged=jnp.bool_(False),
            horizon=jnp.int32(horizon),
            limit=jnp.float32(0),
        )

    def advance(self, behaviour: Behaviour, start: Carry, steps: jax.Array | int) -> tuple[Carry, Segment]:
        """Plays so many steps, or until the episode terminates, is truncated or diverges."""
        # Measured from the first observation, the moments keep their digits when the mean dwarfs the spread.
        origin, is_new = self.controller.features(start.world.obs), start.length == 0
        limit = jnp.where(
            is_new, self.env.observation_limit or _limit_for(origin, behaviour.scaling), start.limit
        )
        last = start.length + jnp.minimum(steps, start.horizon - start.length)
        carry = start._replace(
            diverged=start.diverged | _absurd(origin, limit),
            scaled=normalizer.no_rewards()._replace(discounted=start.scaled.discounted),
        )
        # A loop would pay for what it carries, even where that never changes.
        first = _without_constants(carry), normalizer.no_moments(origin.size)
        first = varying.like(first, behaviour, start, last)

        def running(now: tuple[Carry, Moments]) -> jax.Array:
            return (now[0].length < last) & ~_is_done(now[0]) & ~now[0].diverged

        step = functools.partial(self._step, behaviour, origin, limit)
        if self.recorded_steps is None:
            (carry, moments), recording = jax.lax.while_loop(running, lambda x: step(x)[0], first), None
        else:
            (carry, moments), recording = self._recorded(running, step, first)
        carry, terminated = carry._replace(horizon=start.horizon, limit=limit), self._terminated(carry)

        count = self.env.simulation.shortfalls or (lambda world: {})
        before = count(start.world)
        return carry, Segment(
            total=carry.total,
            length=carry.length,
            terminated=terminated,
            truncated=((carry.length >= carry.horizon) | _is_done(carry)) & ~terminated & ~carry.diverged,
            diverged=carry.diverged,
            outcomes=_numbers(self.env.outcomes(carry.world) if self.env.outcomes else {}),
            steps=carry.length - start.length,
            moments=moments._replace(mean=moments.mean + origin),
            # The physics counts from the reset on.
            shortfalls=_numbers(
                {k: x - jnp.where(is_new, 0, before[k]) for k, x in count(carry.world).items()}
            ),
            scaled=behaviour.reward_scaling and carry.scaled,
            recording=recording,
        )

    def episode(self, behaviour: Behaviour, key: jax.Array, horizon: jax.Array | int) -> Segment:
        """A whole episode."""
        return self.advance(behaviour, self.reset(key, horizon), horizon)[1]

    def _step(
        self, behaviour: Behaviour, origin: jax.Array, limit: jax.Array, now: tuple[Carry, Moments]
    ) -> tuple[tuple[Carry, Moments], jax.Array]:
        (carry, moments), controller = now, self.controller
        params = behaviour.params if behaviour.shared is None else (behaviour.shared, behaviour.params)
        seen = carry.world.obs
        decided = (
            *controller.act(params, behaviour.scaling, carry.memory, seen),
            normalizer.observe(moments, controller.features(seen) - origin),
        )
        if carry.held is not None:
            due = (carry.length % self.action_repeat == 0) | controller.must_let_go(carry.held, seen)
            decided = jax.tree.map(
                functools.partial(jnp.where, due), decided, (carry.memory, carry.held, moments)
            )
        memory, action, moments = decided

        world = self.env.step(carry.world, action)
        reward, scaled = _reward(world), carry.scaled
        if behaviour.reward_scaling is not None:
            scaled = normalizer.add_reward(scaled, behaviour.reward_scaling, reward)
        carry = carry._replace(
            world=world,
            memory=memory,
            held=None if carry.held is None else action.astype(carry.held.dtype),
            length=carry.length + 1,
            total=sums.add(carry.total, reward),
            scaled=scaled,
            diverged=_absurd(reward, ABSURD) | _absurd(controller.features(world.obs), limit),
        )
        return varying.like((carry, moments), now), action

    def _terminated(self, carry: Carry) -> jax.Array:
        return _is_done(carry) & (self.env.time_limit is None or carry.length < self.env.time_limit)

    def _recorded(self, running: PyTree, step: PyTree, first: PyTree) -> tuple[PyTree, Recording]:
        def seen(world: PyTree) -> PyTree:
            return world.obs, self.env.privileged and self.env.privileged(world)

        def record(before: PyTree, _: None) -> tuple[PyTree, PyTree]:
            is_running, (after, action) = running(before), step(before)
            after = jax.tree.map(functools.partial(jnp.where, is_running), after, before)
            world = after[0].world
            return after, (seen(world), action, jnp.where(is_running, _reward(world), 0.0))

        last, (later, actions, rewards) = jax.lax.scan(record, first, length=self.recorded_steps)
        observations, privileged = jax.tree.map(
            lambda start, rest: jnp.concatenate([jnp.asarray(start, rest.dtype)[None], rest]),
            seen(first[0].world),
            later,
        )
        return last, Recording(observations, actions, rewards, self._terminated(last[0]), privileged)


def _without_constants(carry: Carry) -> Carry:
    return carry._replace(horizon=None, limit=None)  # type: ignore[arg-type]


@real_numbers()  # the sign of a zero would take most of its code
def _limit_for(first: jax.Array, scaling: Scaling | OffsetScaling) -> jax.Array:
    """The size at which an observation has blown up: far past its first, and past those of training."""
    usual = jnp.abs(scaling.mean) + jnp.where(scaling.scale > 0, 1 / scaling.scale, 0)
    sizes = jnp.maximum(jnp.abs(first), usual)
    # A coordinate that has only been 0 may be in any units.
    largest = jnp.where(sizes > 0, sizes, jnp.inf).max()
    return jnp.clip(_BLOWN_UP * largest, ABSURD, LARGEST_OBSERVATION)


def _absurd(values: jax.Array, limit: float | jax.Array) -> jax.Array:
    return ~jnp.all(jnp.abs(values) < limit)


def _numbers(named: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {name: jnp.float32(x).reshape(()) for name, x in named.items()}


def _reward(world: PyTree) -> jax.Array:
    return jnp.reshape(world.reward, ()).astype(jnp.float32)


def _is_done(carry: Carry) -> jax.Array:
    return (carry.length > 0) & (jnp.reshape(carry.world.done, ()) != 0)
