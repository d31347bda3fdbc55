"""Policy gradients with parameter-based exploration, and the ClipUp optimizer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base.declared import NOT_NEGATIVE, POSITIVE, factory, setting
from jars._base.types import PyTree
from jars.errors import check_positive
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


class _Pgpe(base.TwinSettings):
    step_size: Schedule = base.step_size(0.03, "with ClipUp, the length of the whole first step")
    noise_std: float | jax.Array = setting(0.05, POSITIVE, "every deviation at the start")
    std_step_size: float | jax.Array = setting(
        0.1, NOT_NEGATIVE, "how fast the deviations adapt; 0 holds them"
    )
    optimizer: optax.GradientTransformation | None = base.optimizer("clip_up(step_size)")


@factory(_Pgpe)
def pgpe(settings: _Pgpe) -> Strategy:
    """PGPE (Sehnke et al. 2010) in the form of Toklu, Liskowski and Srivastava (2020), with ClipUp.

    Each parameter has its own deviation. Each direction d is tried as `params + std * d` and
    `params - std * d`, and fitness is replaced by ranks u+ and u- from -0.5 to 0.5. Then

        the optimizer climbs  mean((u+ - u-) / 2 * std * d)
        std += std_step_size * mean((u+ + u-) / 2 * std * (d^2 - 1)),  by at most 20%

    Departures from the papers: ties share their mean rank, and a direction with a diverged member is
    left out.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.pgpe())
        >>> bool(found.fitness > -0.05)
        True
    """
    descent = settings.optimizer or clip_up(settings.step_size)
    size = 2 * settings.num_directions

    def init(params: PyTree) -> PgpeState:
        params = base.as_floats(params, settings.noise_std)
        std = jnp.full_like(base.flatten(params)[0], settings.noise_std)
        return PgpeState(params, std, descent.init(params), base.no_key())

    def tell(state: PgpeState, fitness: jax.Array) -> PgpeState:
        fitness, usable = usable_fitness(fitness, size)
        usable = base.usable_twins(usable)
        # Centred ranks have a mean of zero, so the papers' baseline is already subtracted.
        plus, minus = (base.centred_ranks(fitness, usable) / jnp.maximum(usable.sum(), 1)).reshape(-1, 2).T
        directions = base.noise(state.key, jnp.arange(settings.num_directions), state.std)

        gradient = state.std * base.weighted_sum(plus - minus, directions)
        params, optimizer = base.ascend(descent, state.optimizer, state.params, gradient)
        change = settings.std_step_size * base.weighted_sum(plus + minus, directions**2 - 1)
        std = state.std * (1 + jnp.clip(change, -_MAX_STD_CHANGE, _MAX_STD_CHANGE))
        return base.if_informative(fitness, usable, PgpeState(params, std, optimizer, state.key), state)

    return Strategy(init, base.asking(size, base.antithetic_population), tell, size, is_relative=True)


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
    if not callable(step_size):
        check_positive("step_size", step_size, or_zero=True)
    check_positive("momentum", momentum, or_zero=True)
    if max_speed is not None:
        check_positive("max_speed", max_speed)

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
