"""Policy gradients with parameter-based exploration, and the ClipUp optimizer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base import keys
from jars._base.types import PyTree
from jars.errors import check_count, check_positive
from jars.strategies import base
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness

# The largest relative change of a deviation in one generation.
_MAX_STD_CHANGE = 0.2


class PgpeState(NamedTuple):
    """The solution, the deviations and the optimizer's state of PGPE."""

    params: PyTree
    std: jax.Array  # [parameters]
    optimizer: optax.OptState
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it


class ClipUpState(NamedTuple):
    """The velocity of the ClipUp optimizer."""

    velocity: PyTree
    steps: jax.Array  # [] int32


def pgpe(
    *,
    num_directions: int = 32,
    step_size: Schedule = 0.03,
    noise_std: float | jax.Array = 0.05,
    std_step_size: float | jax.Array = 0.1,
    optimizer: optax.GradientTransformation | None = None,
) -> Strategy:
    """PGPE (Sehnke et al. 2010) in the form of Toklu, Liskowski and Srivastava (2020), with ClipUp.

    Each parameter has its own deviation. Each direction d is tried as `params + std * d` and
    `params - std * d`, and fitness is replaced by ranks u+ and u- from -0.5 to 0.5. Then

        the optimizer climbs  mean((u+ - u-) / 2 * std * d)
        std += std_step_size * mean((u+ + u-) / 2 * std * (d^2 - 1)),  by at most 20%

    Departures from the papers: ties share their mean rank, and a direction with a diverged member is
    left out.

    Args:
        num_directions: half the population. Members 2k and 2k + 1 try direction k.
        step_size: a number, or an optax schedule. With ClipUp it is the length of the whole first step.
        noise_std: every deviation at the start.
        std_step_size: how fast the deviations adapt. 0 holds them.
        optimizer: follows the estimated gradient in place of `clip_up(step_size)`.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.pgpe())
        >>> bool(found.fitness > -0.05)
        True
    """
    check_count("num_directions", num_directions)
    check_positive("step_size", step_size, or_zero=True)
    base.check_number("noise_std", noise_std)
    base.check_number("std_step_size", std_step_size, or_zero=True)
    descent = optimizer or clip_up(step_size)
    size = 2 * num_directions

    def init(params: PyTree) -> PgpeState:
        params = base.as_floats(params, noise_std)
        std = jnp.full_like(base.flatten(params)[0], noise_std)
        return PgpeState(params, std, descent.init(params), base.no_key())

    def ask(key: jax.Array, state: PgpeState, members: jax.Array | None = None) -> tuple[PyTree, PgpeState]:
        key = keys.words(key)
        members = jnp.arange(size) if members is None else members
        return base.antithetic_population(key, state.params, state.std, members), state._replace(key=key)

    def tell(state: PgpeState, fitness: jax.Array) -> PgpeState:
        fitness, usable = usable_fitness(fitness, size)
        usable = base.usable_twins(usable)
        # Centred ranks have a mean of zero, so the papers' baseline is already subtracted.
        plus, minus = (base.centred_ranks(fitness, usable) / jnp.maximum(usable.sum(), 1)).reshape(-1, 2).T
        directions = base.noise(state.key, jnp.arange(num_directions), state.std)

        gradient = state.std * base.weighted_sum(plus - minus, directions)
        params, optimizer = base.ascend(descent, state.optimizer, state.params, gradient)
        change = std_step_size * base.weighted_sum(plus + minus, directions**2 - 1)
        std = state.std * (1 + jnp.clip(change, -_MAX_STD_CHANGE, _MAX_STD_CHANGE))
        return base.if_informative(fitness, usable, PgpeState(params, std, optimizer, state.key), state)

    return Strategy(init, ask, tell, size, is_relative=True)


def clip_up(
    step_size: Schedule, *, max_speed: float | None = None, momentum: float = 0.9
) -> optax.GradientTransformation:
    """ClipUp (Toklu, Liskowski and Srivastava 2020), as an optax optimizer.

        velocity = momentum * velocity - step_size * gradient / |gradient|,  shortened to `max_speed`

    Args:
        step_size: a number, or an optax schedule.
        max_speed: the longest step. Default: twice the step size, as the paper advises.
        momentum: how much of the velocity remains after a step.
    """
    check_positive("step_size", step_size, or_zero=True)
    base.check_number("momentum", momentum, or_zero=True)
    if max_speed is not None:
        base.check_number("max_speed", max_speed)

    def init(params: PyTree) -> ClipUpState:
        return ClipUpState(jax.tree.map(jnp.zeros_like, params), jnp.int32(0))

    def update(updates: PyTree, state: ClipUpState, params: PyTree = None) -> tuple[PyTree, ClipUpState]:
        step = base.value_at(step_size, state.steps)
        limit = 2 * step if max_speed is None else max_speed
        gradient, _ = base.flatten(updates)
        velocity, unflatten = base.flatten(state.velocity)
        length = jnp.linalg.norm(gradient)
        velocity = momentum * velocity - step * gradient / jnp.where(length > 0, length, 1)
        speed = jnp.linalg.norm(velocity)
        moved = unflatten(velocity * jnp.where(speed > limit, limit / speed, 1))
        return moved, ClipUpState(moved, state.steps + 1)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]
