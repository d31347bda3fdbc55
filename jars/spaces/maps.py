"""Two steps from a network to an environment: outputs to flat actions, and those to its own space."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jars import spaces
from jars._base.types import PyTree

# A range that reaches further from its middle is a way of writing "unbounded".
_WIDEST, _WIDEST_RAW = 1e15, 1e7
# With this scale the usual noise of 0.03 reaches the next whole number.
_INTEGER_SCALE = 16.0


@dataclasses.dataclass(frozen=True)
class OutputMap:
    """Continuous actions are `centre + scale * outputs`. With neither, they are the outputs themselves."""

    centre: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    rounds: bool = False  # to whole numbers
    squashes: bool = False  # the outputs pass through tanh first

    @classmethod
    def fitted(
        cls, actions: spaces.ActionSpace, *, integers: bool = False, raw_units: bool = False
    ) -> "OutputMap":
        """The map for a new policy: outputs of -1 to 1 span each range, and 0 is rest or else its middle.

        With `raw_units` the outputs are the actions, unless clipping or rounding would swallow them.
        """
        if not isinstance(actions, spaces.Box):
            return cls()
        low, high = np.array(actions.low, float), np.array(actions.high, float)
        with np.errstate(invalid="ignore", over="ignore"):
            half = (high - low) / 2
            is_bounded = (half > 0) & (half < (_WIDEST_RAW if raw_units or integers else _WIDEST))
            centred = is_bounded & (integers | (low >= 0) | (high <= 0))
            centre = np.where(centred, low + half, np.clip(0, low, high))
        stretched = centred if raw_units else is_bounded
        scale = np.maximum(np.where(stretched, half, 1), _INTEGER_SCALE * integers)
        if not centre.any() and (scale == 1).all():
            return cls()
        return cls(tuple(centre.tolist()), tuple(scale.tolist()), integers)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "OutputMap":
        """The inverse of `dataclasses.asdict`."""
        centre, scale = (tuple(map(float, fields[name])) for name in ("centre", "scale"))
        return cls(centre, scale, bool(fields["rounds"]), bool(fields.get("squashes")))

    def stretch(self, outputs: jax.Array) -> jax.Array:
        """The actions, before any rounding or clipping."""
        outputs = jax.lax.tanh(outputs) if self.squashes else outputs
        if not self.centre:
            return outputs
        centre, scale = (
            np.broadcast_to(np.array(x, np.float32), outputs.shape) for x in (self.centre, self.scale)
        )
        return outputs * scale + centre

    def change_from(self, other: "OutputMap", outputs: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The factor and the term that turn the other's outputs into this one's, where there are such."""
        if self.squashes or other.squashes:
            return None
        scale, ours = np.array(other.scale or np.ones(outputs)), np.array(self.scale or 1.0)
        moved = np.subtract(other.centre or np.zeros(outputs), self.centre or 0.0)
        return (scale / ours).astype(np.float32), (moved / ours).astype(np.float32)

    def outputs_for(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `stretch`, but for any tanh."""
        return ((actions - self.centre) / self.scale).astype(np.float32) if self.centre else actions


@dataclasses.dataclass(frozen=True)
class EnvSpaces:
    """How an environment spells what a policy has flat and counting from 0."""

    kind: str  # of its action space: "Box", "Discrete", "MultiDiscrete" or "MultiBinary"
    shape: tuple[int, ...]
    dtype: str
    start: tuple[int, ...] = ()  # each discrete action's lowest value, where they are not all 0
    observation_starts: tuple[tuple[spaces.Path, tuple[int, ...]], ...] = ()  # likewise, by field

    @classmethod
    def of(cls, actions: spaces.ActionSpace) -> "EnvSpaces":
        """For an environment that takes a policy's actions as they are."""
        if isinstance(actions, spaces.Box):
            return cls("Box", (actions.outputs,), "float32")
        shape = np.shape(actions.choices)
        return cls("MultiDiscrete" if shape else "Discrete", shape, "int64")

    @property
    def has_integers(self) -> bool:
        """Whether the actions are whole numbers."""
        return np.dtype(self.dtype).kind != "f"

    def action(self, flat: Any, actions: spaces.ActionSpace) -> Any:
        """A policy's action, or a batch of them, in the environment's own space."""
        is_one_choice = isinstance(actions, spaces.Discrete) and not isinstance(actions.choices, tuple)
        shape = flat.shape[: None if is_one_choice else -1] + self.shape
        if self.start:
            flat = flat + np.reshape(self.start, () if is_one_choice else -1)
        if isinstance(flat, jax.Array):
            return flat.astype(jax.dtypes.canonicalize_dtype(self.dtype)).reshape(shape)
        if isinstance(actions, spaces.Box):
            exact = flat if self.dtype == "float32" else _with_exact_bounds(flat, actions)
            return exact.astype(self.dtype).reshape(shape)
        return np.array(flat, self.dtype).reshape(shape)[()]

    def observation(self, own: PyTree, layout: spaces.Layout) -> PyTree:
        """The environment's own observation, or a batch of them, with its integers counting from 0."""
        shapes = {field.path: field.shape for field in layout}
        for path, start in self.observation_starts:
            own = _replaced(own, path, spaces.select(own, path) + -np.reshape(start, shapes[path]))
        return own

    def describe(self, actions: spaces.ActionSpace) -> dict[str, Any]:
        """The action space as strict JSON's types, under Gymnasium's names. No bound is None."""

        def shaped(values: Any) -> Any:
            entries = np.array(values, object)
            entries[~np.isfinite(values)] = None
            return entries.reshape(self.shape).tolist()

        found: dict[str, Any] = {"kind": self.kind, "shape": list(self.shape), "dtype": self.dtype}
        if isinstance(actions, spaces.Box):
            return found | {"low": shaped(actions.low), "high": shaped(actions.high)}
        start = shaped(self.start or np.zeros_like(actions.choices))
        return found | {"n" if self.kind == "Discrete" else "nvec": shaped(actions.choices), "start": start}


def _with_exact_bounds(flat: np.ndarray, box: spaces.Box) -> np.ndarray:
    """A policy clips in float32, where a bound such as 0.1 lies just outside its own range."""
    exact = np.asarray(flat, np.float64)
    with np.errstate(over="ignore"):
        for bound in (box.low, box.high):
            exact = np.where(flat == np.array(bound, np.float32), bound, exact)
    return exact


def _replaced(tree: PyTree, path: spaces.Path, value: Any) -> PyTree:
    if not path:
        return value
    copy: Any = dict(tree) if isinstance(tree, Mapping) else list(tree)
    copy[path[0]] = _replaced(copy[path[0]], path[1:], value)
    return copy
