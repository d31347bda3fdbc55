"""Adam in the eigenbasis of each layer's inputs: one-sided SOAP (Vyas et al. 2024, arXiv:2409.11321).

A robot's observations are strongly correlated, and so are a network's features. Adam scales each weight
alone, and is slow along what those have little of. In the eigenbasis of the gradients' covariance it is not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base.types import PyTree
from jars.kernels.steady import steady

_MOMENTUM, _MEMORY = 0.9, 0.99
# More inputs are divided into blocks. That bounds the cost, and LAPACK then keeps to one thread.
_WIDEST_BLOCK = 128
_ITERATIONS = 2


class _Leaf(NamedTuple):
    """Of one array of parameters, in the shape [blocks, inputs, outputs]. Only a matrix has a basis."""

    momentum: jax.Array
    squares: jax.Array  # in the basis
    covariance: jax.Array | None  # [blocks, inputs, inputs]
    basis: jax.Array | None  # likewise, a vector in each column


class State(NamedTuple):
    """The optimizer's memory."""

    leaves: list[_Leaf]
    steps: jax.Array  # [] float32


class Soap(NamedTuple):
    """The optimizer, for matrices whose inputs lie along this axis."""

    input_axis: int

    def init(self, params: PyTree) -> State:
        """Its first steps are Adam's."""

        def leaf(x: jax.Array) -> _Leaf:
            zeros = jnp.zeros_like(self._in_blocks(x))
            if x.ndim != 2:
                return _Leaf(zeros, zeros, None, None)
            basis = jnp.tile(jnp.eye(zeros.shape[1], dtype=x.dtype), (len(zeros), 1, 1))
            return _Leaf(zeros, zeros, jnp.zeros_like(basis), basis)

        return State([leaf(x) for x in jax.tree.leaves(params)], jnp.float32(0))

    def direction(self, gradient: PyTree, state: State) -> tuple[PyTree, State]:
        """A step along the gradient for a learning rate of 1, and the next state."""
        steps = state.steps + 1

        def leaf(x: jax.Array, old: _Leaf) -> tuple[jax.Array, _Leaf]:
            blocks, basis, covariance = self._in_blocks(x), old.basis, old.covariance
            momentum = _MOMENTUM * old.momentum + (1 - _MOMENTUM) * blocks
            turned, mean = (y if basis is None else basis.mT @ y for y in (blocks, momentum))
            squares = _MEMORY * old.squares + (1 - _MEMORY) * turned**2
            step = mean / (1 - _MOMENTUM**steps) / (jnp.sqrt(squares / (1 - _MEMORY**steps)) + 1e-10)
            if basis is not None and covariance is not None:
                step, covariance = basis @ step, _MEMORY * covariance + blocks @ blocks.mT
            return self._shaped_as(x, step), _Leaf(momentum, squares, covariance, basis)

        leaves, structure = jax.tree.flatten(gradient)
        found = [leaf(x, old) for x, old in zip(leaves, state.leaves, strict=True)]
        return jax.tree.unflatten(structure, [x for x, _ in found]), State([x for _, x in found], steps)

    def _in_blocks(self, x: jax.Array) -> jax.Array:
        if x.ndim != 2:
            return x
        x = jnp.moveaxis(x, self.input_axis, 0)
        blocks = -(-len(x) // _WIDEST_BLOCK)
        return jnp.pad(x, [(0, -len(x) % blocks), (0, 0)]).reshape(blocks, -1, x.shape[1])

    def _shaped_as(self, x: jax.Array, blocks: jax.Array) -> jax.Array:
        if x.ndim != 2:
            return blocks
        return jnp.moveaxis(
            blocks.reshape(-1, blocks.shape[2])[: x.shape[self.input_axis]], 0, self.input_axis
        )


def with_new_bases(state: State) -> State:
    """It costs as much as many steps, and the bases change slowly, so call it now and then.

    As in the paper, it improves the old bases by orthogonal iteration. The last digits of LAPACK's own
    eigenvectors depend on the number of threads.
    """

    def leaf(old: _Leaf) -> _Leaf:
        if old.covariance is None or old.basis is None:
            return old
        scaled = old.covariance / (jnp.trace(old.covariance, axis1=1, axis2=2)[:, None, None] + 1e-30)
        scaled += 1e-8 * jnp.eye(scaled.shape[1], dtype=scaled.dtype)

        def improved(_: int, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            stretched = scaled @ now[0]
            order = jnp.argsort(-(now[0] * stretched).sum(1), axis=1)
            basis = jnp.linalg.qr(jnp.take_along_axis(stretched, order[:, None], 2))[0]
            return basis, jnp.take_along_axis(now[1], order[..., None], 1)

        basis, squares = jax.lax.fori_loop(0, _ITERATIONS, steady(improved), (old.basis, old.squares))
        return old._replace(basis=basis, squares=squares)

    return state._replace(leaves=[leaf(x) for x in state.leaves])
