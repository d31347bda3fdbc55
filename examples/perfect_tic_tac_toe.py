"""A rule-based opponent: tic-tac-toe that never loses, and chooses at random among its best moves.

python -m jars.eval RUN --opponent examples/perfect_tic_tac_toe.py:perfect --episodes 1000
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
DIGITS = 3 ** np.arange(8, -1, -1, dtype=np.int32)


@functools.cache
def value(board: tuple[int, ...]) -> int:
    """By minimax, for the player to move, whose marks are 1. The other's are 2."""
    if any(all(board[cell] == 2 for cell in line) for line in LINES):
        return -1
    turned = [(3 - mark) % 3 for mark in board]
    replies = [(*turned[:cell], 2, *turned[cell + 1 :]) for cell in range(9) if board[cell] == 0]
    return max((-value(reply) for reply in replies), default=0)


# By the board, read as a number in base 3.
VALUES = np.array([value(board) for board in itertools.product(range(3), repeat=9)], np.float32)


def perfect(key: jax.Array, seen: dict[str, jax.Array]) -> jax.Array:
    ours, theirs = seen["observation"].reshape(9, 2).T
    after_each_move = jnp.sum(DIGITS * (theirs + 2 * ours)) + 2 * DIGITS
    scores = -jnp.asarray(VALUES)[after_each_move] + jax.random.uniform(key, (9,), maxval=0.5)
    return jnp.argmax(jnp.where(seen["action_mask"], scores, -jnp.inf))
