"""What a two-player game is."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jars import spaces
from jars._base.types import PyTree
from jars.envs import checker
from jars.errors import JarsError, check_count


class Game(Protocol):
    """One game between the seats 0 and 1, as JAX functions. The higher total reward wins.

    A state is a pytree with `rewards` [2], which the last step paid to each seat, and `done`. In a turn-based
    game it also has `player`, the seat to move, and `step` takes that seat's action. Without `player` the
    moves are simultaneous, and `step` takes both seats' actions. A game of chance keeps a key in its state.

    Optional:
        legal(state, seat): a mask of the actions that the seat may take (else all of them).
        horizon: the most moves of one seat, after which the totals so far decide (else 1,000).
    """

    @property
    def num_actions(self) -> int:
        """Actions are the integers below this number."""

    def reset(self, key: Any, /) -> Any:
        """The first state of a game."""

    def step(self, state: Any, action: Any, /) -> Any:
        """The state after a move."""

    def observe(self, state: Any, seat: Any, /) -> PyTree:
        """What the seat knows, from its own side, since one policy plays both."""


def is_game(found: Any) -> bool:
    """Whether a user's object means to be a game and not an environment."""
    return hasattr(found, "num_actions") and hasattr(found, "observe") and not hasattr(found, "action_size")


def view(game: Game, state: Any, seat: jax.Array) -> dict[str, PyTree]:
    """The observation of a policy or an opponent."""
    legal = game.legal(state, seat) if hasattr(game, "legal") else jnp.ones(game.num_actions, bool)
    return {"observation": game.observe(state, seat), spaces.ACTION_MASK: jnp.asarray(legal, bool)}


def check(game: Any) -> None:
    """Raises a `JarsError` that names the first fault of `game`."""
    name = type(game).__name__
    if isinstance(game, type):
        raise JarsError(f"{game.__name__} is a class: pass an instance, {game.__name__}()")
    for method, arguments in {"reset": "key", "step": "state, action", "observe": "state, seat"}.items():
        if not callable(getattr(game, method, None)):
            raise JarsError(f"{name} is not a game: it has no method {method}({arguments})")
    check_count(f"{name}.num_actions", getattr(game, "num_actions", None))
    check_count(f"{name}.horizon", getattr(game, "horizon", 1))

    def reset(key: jax.Array) -> tuple[Any, jax.Array]:
        state = game.reset(key)
        _check_state(f"{name}.reset(key)", state)
        return state, jnp.zeros(() if hasattr(state, "player") else 2, jnp.int32)

    first, action = checker.trace(f"{name}.reset(key)", reset, jax.random.PRNGKey(0))
    checker.check_same_types(
        name, first, checker.trace(f"{name}.step(state, action)", game.step, first, action)
    )
    number = jax.ShapeDtypeStruct((), jnp.int32)
    if not jax.tree.leaves(checker.trace(f"{name}.observe(state, seat)", game.observe, first, number)):
        raise JarsError(f"{name}.observe(state, seat) gives nothing for a policy to act on")
    if hasattr(game, "legal"):
        mask = checker.trace(f"{name}.legal(state, seat)", game.legal, first, number)
        if getattr(mask, "shape", None) != (game.num_actions,):
            raise JarsError(
                f"{name}.legal(state, seat) must give one entry for each of {game.num_actions} actions"
            )


def _check_state(call: str, state: Any) -> None:
    shapes = {"rewards": (2,), "done": ()} | ({"player": ()} if hasattr(state, "player") else {})
    for field, shape in shapes.items():
        if not hasattr(state, field):
            raise JarsError(f"{call} must return a state with rewards and done, and it has no {field}")
        value = getattr(state, field)
        if not jax.tree_util.all_leaves([value]) or jnp.shape(value) != shape:
            raise JarsError(f"{call}: state.{field} must be an array of shape {shape}")
