"""What a policy reads and writes: observations become one vector, and network outputs become actions."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base.types import PyTree
from jars.errors import JarsError

# In a dictionary observation this entry marks the legal discrete actions. The network does not see it.
ACTION_MASK = "action_mask"

# The most numbers in an observation, with integers one-hot encoded, and the most outputs of a network.
MOST_VALUES = 10_000_000

Path = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Box:
    """Continuous actions between `low` and `high`."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def outputs(self) -> int:
        """How many outputs the network needs."""
        return len(self.low)

    def example(self, mask: PyTree = None) -> np.ndarray:
        """The action that is nearest to 0."""
        return np.clip(0.0, self.low, self.high).astype(np.float32)

    def action(self, outputs: jax.Array, observation: PyTree, clip: bool) -> jax.Array:
        """Turns the network's outputs into an action."""
        if not clip:
            return outputs
        return jnp.clip(outputs, np.asarray(self.low, np.float32), np.asarray(self.high, np.float32))


@dataclasses.dataclass(frozen=True)
class Discrete:
    """One choice among `choices`, or for a tuple one choice for each entry. The best legal output wins."""

    choices: int | tuple[int, ...]

    @property
    def outputs(self) -> int:
        """How many outputs the network needs: one for each choice."""
        return int(np.sum(self.choices))

    def example(self, mask: PyTree = None) -> np.ndarray:
        """The first action that a mask allows."""
        if mask is None:
            return np.zeros(np.shape(self.choices), np.int32)
        parts = np.split(self.legal(mask, np), np.cumsum(self.choices)[:-1])
        return np.array([part.argmax() for part in parts], np.int32).reshape(np.shape(self.choices))

    def legal(self, mask: PyTree, numpy: Any = jnp) -> Any:
        """A flag for each output, from a mask in any form that Gymnasium's `sample(mask=...)` takes."""
        flags = numpy.concatenate([numpy.ravel(part) for part in jax.tree.leaves(mask)])
        if flags.size == self.outputs:
            return flags.astype(bool)
        if self.choices == (2,) * flags.size:
            # For MultiBinary, 0 and 1 fix a bit, and 2 leaves it free.
            return numpy.stack([flags != 1, flags != 0], 1).ravel()
        raise JarsError(f"the {ACTION_MASK} has {flags.size} entries for {self.outputs} choices")

    def allows(self, action: Any, mask: PyTree, numpy: Any = jnp) -> Any:
        """Whether a mask allows an action."""
        return self.legal(mask, numpy)[np.cumsum(self.choices) - self.choices + action].all()

    def action(self, outputs: jax.Array, observation: PyTree, clip: bool) -> jax.Array:
        """Turns the network's outputs into an action, among those that the observation's mask allows."""
        if (mask := mask_in(observation)) is not None:
            outputs = jnp.where(self.legal(mask), jnp.nan_to_num(outputs), -jnp.inf)
        if not isinstance(self.choices, tuple):
            return jnp.argmax(outputs)
        return jnp.stack([jnp.argmax(part) for part in jnp.split(outputs, np.cumsum(self.choices)[:-1])])


ActionSpace = Box | Discrete


def mask_in(observation: PyTree) -> PyTree:
    """An observation's mask of legal actions, or None."""
    return observation.get(ACTION_MASK) if isinstance(observation, Mapping) else None


def is_mask(path: Path) -> bool:
    """Whether a path within an observation leads to its mask, or into it."""
    return path[:1] == (ACTION_MASK,)


def check_size(what: str, size: int) -> None:
    """Refuses an observation or an action that is past the limit."""
    if size > MOST_VALUES:
        raise JarsError(f"{what} takes {size:,} numbers, and the limit is {MOST_VALUES:,}")


class Field(NamedTuple):
    """One array of an observation."""

    path: Path  # the keys and indices that lead to it; empty where the observation is one array
    shape: tuple[int, ...]
    classes: int = 0  # if positive, the entries are integers below it, and are one-hot encoded

    @property
    def size(self) -> int:
        """How many features it becomes."""
        return math.prod(self.shape) * max(self.classes, 1)

    def __str__(self) -> str:
        place = f"{name_of(self.path)} of " if self.path else ""
        return f"{place}shape {self.shape}" + (f" in {self.classes} classes" if self.classes else "")


Layout = tuple[Field, ...]


def layout_of(observation: PyTree, classes: PyTree = None) -> Layout:
    """The fields of an observation, with dictionary keys sorted.

    Args:
        observation: an example, or its shapes.
        classes: a tree like part of the observation, whose leaves say how many values an integer field takes.
    """
    sizes = {} if classes is None else dict(_leaves(classes))
    return tuple(
        Field(path, tuple(np.shape(leaf)), int(sizes.get(path, 0)))
        for path, leaf in _leaves(observation)
        if not is_mask(path)
    )


def features_of(layout: Layout, observation: PyTree) -> jax.Array:
    """One observation as a float32 vector."""
    parts = []
    for field in layout:
        value = jnp.asarray(select(observation, field.path))
        if value.shape != field.shape:
            raise JarsError(
                f"{name_of(field.path)} has shape {value.shape}, and the policy takes {field.shape}"
            )
        if field.classes:
            value = jax.nn.one_hot(value, field.classes)
        parts.append(value.astype(jnp.float32).ravel())
    return jnp.concatenate(parts)


def select(observation: PyTree, path: Path) -> Any:
    """The part of an observation that a path of keys and indices leads to."""
    for key in path:
        try:
            observation = observation[key]
        except (KeyError, IndexError, TypeError):
            raise JarsError(f"the policy reads {name_of(path)}, which is missing") from None
    return observation


def name_of(path: Path) -> str:
    """A part of an observation as Python spells it."""
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _leaves(tree: PyTree, path: Path = ()) -> list[tuple[Path, Any]]:
    if isinstance(tree, Mapping):
        return [leaf for key in sorted(tree) for leaf in _leaves(tree[key], (*path, key))]
    if isinstance(tree, tuple | list):
        return [leaf for index, item in enumerate(tree) for leaf in _leaves(item, (*path, index))]
    return [(path, tree)]
