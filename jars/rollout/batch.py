"""Many worlds at once: as a lane kernel, by `vmap`, or in worker processes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars import kernels
from jars._base import keys
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.envs.environment import WIDEST_IN_A_KERNEL, Environment
from jars.errors import JarsError
from jars.kernels import UnsupportedError, paths
from jars.rollout.segment import Behaviour, Carry, Player, Segment

Episodes = Callable[[Behaviour, jax.Array, jax.Array], Segment]
Advance = Callable[[Behaviour, Carry, Any], tuple[Carry, Segment]]

# A reset may cost as much as hundreds of steps. An accelerator runs all of them side by side.
_RESETS_AT_ONCE_ON_A_CPU = 32


class Rollout(NamedTuple):
    """A `Player`'s functions over a batch. On the host it has only `episodes`, with nothing `shared`."""

    episodes: Episodes  # (behaviour, keys [n], horizons [n])
    reset: Callable[[jax.Array, jax.Array], Carry] | None = None  # (keys [n], horizons [n])
    advance: Advance | None = None  # (behaviour, carry, steps)
    world: Callable[[Carry], PyTree] | None = None  # one carry's state, with zeros where nothing reads it


def rollout_of(
    env: Environment,
    controller: Controller,
    action_repeat: int = 1,
    *,
    recorded_steps: int | None = None,
    one_policy: bool = False,
    watched: Callable[[Any], PyTree] | None = None,
    strict: bool = False,
) -> Rollout:
    """The fastest way to play a batch of worlds.

    Args:
        env, controller, action_repeat, recorded_steps: as for `Player`.
        one_policy: every world has the same parameters. XLA then runs a large policy as one matrix product,
            and only the environment's own step can be a kernel.
        watched: a function of a state, for which a carry is to hold enough.
        strict: raise where the lane compiler would fall back to `vmap`.
    """
    if env.host:
        if strict:
            raise JarsError(
                f"{env.label} runs on the host, so strict has no lane kernel to insist on", "strict"
            )
        # It loads Gymnasium.
        from jars.rollout.host.callback import episodes_on_host

        return Rollout(episodes_on_host(env, controller, action_repeat))

    player, use_lanes = Player(env, controller, action_repeat, recorded_steps), strict or env.use_lanes
    is_too_wide = not strict and controller.num_features > WIDEST_IN_A_KERNEL

    def batched(one: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        # Under `jit`, training and evaluation share one trace, whatever their batch sizes.
        one = jax.jit(jax.default_matmul_precision("highest")(one))

        def run(*arguments: PyTree) -> PyTree:
            if use_lanes and not one_policy:
                if not is_too_wide:
                    return kernels.lanes(one, axes, strict=strict)(*arguments)
                paths.fall_back(UnsupportedError(f"it observes over {WIDEST_IN_A_KERNEL:,} numbers"), strict)
            return jax.vmap(one, axes)(*arguments)

        return run

    def behaving(one: Callable[..., Any], *axes: Any) -> Callable[..., Any]:
        run = batched(one, Behaviour(None if one_policy else 0, None, None, None), *axes)  # type: ignore[arg-type]
        if not one_policy:
            return run
        return lambda each, *rest: run(each._replace(params=jax.tree.map(lambda x: x[0], each.params)), *rest)

    lean = _Lean(player, watched)
    return Rollout(
        behaving(player.episode, 0, 0), batched(lean.reset, 0, 0), behaving(lean.advance, 0, None), lean.world
    )


def renewed(carry: Carry, chosen: jax.Array, fresh: Callable[[jax.Array], Carry]) -> Carry:
    """A batch with new episodes in the chosen worlds. `fresh` takes their numbers, and some past the last."""
    size = len(chosen)
    at_once = _RESETS_AT_ONCE_ON_A_CPU if jax.default_backend() == "cpu" else size
    waiting = jnp.nonzero(chosen, size=size + at_once, fill_value=size)[0].astype(jnp.int32)

    def renew(batch: jax.Array, carry: Carry) -> Carry:
        worlds = jax.lax.dynamic_slice_in_dim(waiting, batch * at_once, at_once)
        return jax.tree.map(
            lambda x, new: x.at[worlds].set(new.astype(x.dtype), mode="drop"), carry, fresh(worlds)
        )

    return jax.lax.fori_loop(0, -(-chosen.sum() // at_once), renew, carry)


class _Lean:
    """A player whose carry has None for each array of a world that no later step reads.

    Most of a physics state is derived. To hand it on, a kernel would have to compute and store all of it.
    """

    def __init__(self, player: Player, watched: Callable[[Any], PyTree] | None) -> None:
        self._player, self._watched = player, watched

    def reset(self, key: jax.Array, horizon: jax.Array) -> Carry:
        carry = self._player.reset(key, horizon)
        # A plain Python number in a first state takes the type that a step gives it.
        world = jax.tree.map(
            lambda x, like: jnp.asarray(keys.plain(x), jax.eval_shape(keys.plain, like).dtype),
            carry.world,
            self._world[0],
        )
        return self._slim(carry._replace(world=world))

    def advance(self, behaviour: Behaviour, carry: Carry, steps: jax.Array) -> tuple[Carry, Segment]:
        carry, segment = self._player.advance(behaviour, carry._replace(world=self.world(carry)), steps)
        return self._slim(carry), segment

    def world(self, carry: Carry) -> PyTree:
        (shapes, needed), kept = self._world, iter(jax.tree.leaves(carry.world))
        return jax.tree.map(
            lambda x, keep: keys.like(x, next(kept)) if keep else jnp.zeros_like(x), shapes, needed
        )

    def _slim(self, carry: Carry) -> Carry:
        world = jax.tree.map(lambda x, keep: keys.plain(x) if keep else None, carry.world, self._world[1])
        return carry._replace(world=world)

    @functools.cached_property
    def _world(self) -> tuple[PyTree, PyTree]:
        """The shapes of a world, and which of its arrays are needed."""
        env, action = self._player.env, jnp.asarray(self._player.controller.actions.example())

        def later(world: PyTree, action: jax.Array, steps: jax.Array) -> PyTree:
            world = jax.lax.fori_loop(0, steps, lambda _, world: env.step(world, action), world)
            readers = env.outcomes, env.privileged, env.simulation.shortfalls, self._watched
            return world.obs, world.reward, world.done, [read(world) for read in readers if read]

        shapes = jax.eval_shape(lambda: env.step(env.reset(jax.random.PRNGKey(0)), action))
        return shapes, kernels.reads(later, shapes, action, jnp.int32(0))[0]
