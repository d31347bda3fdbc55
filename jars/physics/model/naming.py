"""Finds the parts of a state by the names that its model gives them, as `mujoco.MjData` does."""

import hashlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars.errors import JarsError, unknown

# For each kind of part, its attributes, and the field of `Data` that holds each.
_BODY = (
    "xpos",
    "xquat",
    "xmat",
    "xipos",
    "ximat",
    "subtree_com",
    "cinert",
    "cvel",
    "cfrc_ext",
    "xfrc_applied",
)
_DOFS = ("qvel", "qacc", "qacc_warmstart", "qfrc_actuator", "qfrc_constraint", "qfrc_applied")
_FIELDS = {
    "body": {name: name for name in _BODY},
    "joint": {name: name for name in ("qpos", *_DOFS, "xanchor", "xaxis")},
    "site": {name: f"site_{name}" for name in ("xpos", "xmat")},
    "geom": {name: f"geom_{name}" for name in ("xpos", "xmat")},
    "actuator": {"ctrl": "ctrl"} | {name: f"actuator_{name}" for name in ("length", "velocity", "force")},
    "tendon": {name: f"ten_{name}" for name in ("length", "velocity")},
    "sensor": {"data": "sensordata"},
}
_OF_CONTACTS = (
    *(f"geom_{name}" for name in ("type", "size", "contype", "conaffinity", "margin", "gap", "dataid")),
    *("pair_signature", "pair_margin", "pair_gap", "exclude_signature", "mesh_vert"),
    *("hfield_data", "hfield_size", "opt.disableflags", "opt.enableflags"),
)
_COUNTS = {"body": "nbody", "joint": "njnt", "actuator": "nu"}


@jax.tree_util.register_static
class Names:
    """A model's names, and the constants that place its geoms. To JAX it is no array, and costs nothing."""

    def __init__(
        self, model: Any, lacking: dict[int, str], contacts: Callable[..., Any] | None = None
    ) -> None:
        """`lacking` says why some sensors cannot be computed, and `contacts` finds `Data.contact`."""
        self.of = {
            kind: [getattr(model, kind)(i).name for i in range(getattr(model, _COUNTS.get(kind, f"n{kind}")))]
            for kind in _FIELDS
        }
        self.starts = {
            "qpos": [*model.jnt_qposadr, model.nq],
            "sensordata": [*model.sensor_adr, model.nsensordata],
            **{name: [*model.jnt_dofadr, model.nv] for name in _DOFS},
        }
        self.lacking, self.geom_body = lacking, model.geom_bodyid.copy()
        self.geom_position, self.geom_rotation = np.float32(model.geom_pos), _matrices(model.geom_quat)
        self.inertial_rotation = _matrices(model.body_iquat)
        contents = jax.tree.map(lambda x: np.asarray(x).tolist(), vars(self))
        solids = [np.asarray(attrgetter(name)(model)).tobytes() for name in _OF_CONTACTS if contacts]
        self._digest = hashlib.sha256(b"".join([repr(contents).encode(), *solids])).digest()
        self.contacts = contacts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Names({self._digest.hex()[:8]})"


class Part:
    """One body, joint, site, geom, actuator, tendon or sensor of a state, or of a batch of states."""

    def __init__(self, data: Any, kind: str, name: str | int) -> None:
        known = data.names.of[kind]
        if isinstance(name, str) and name not in filter(None, known):
            if not any(known):
                raise JarsError(f"the model has no {kind} with a name, so none is called {name!r}")
            raise unknown(kind, name, filter(None, known))
        if not isinstance(name, str) and not 0 <= name < len(known):
            raise JarsError(f"the model has {len(known)} of {kind}, so none has the number {name}")
        self._data, self._kind = data, kind
        self.id = known.index(name) if isinstance(name, str) else int(name)
        self.name = known[self.id]

    def __getattr__(self, attribute: str) -> jax.Array:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        data, fields = self._data, _FIELDS[self._kind]
        if attribute not in fields:
            raise AttributeError(f"a {self._kind} has no {attribute}; it has {', '.join(fields)}")
        field, batch = fields[attribute], (slice(None),) * (data.qpos.ndim - 1)
        values = getattr(data, field)
        if field == "sensordata":
            if self.id in data.names.lacking:
                raise JarsError(
                    f"this physics cannot compute the sensor {self.name!r}: {data.names.lacking[self.id]}"
                )
            values = data.partial_sensordata if values is None else values
        if values is None:
            raise JarsError(f"this state has no {field}")
        if field in data.names.starts:
            return values[(*batch, slice(*data.names.starts[field][self.id : self.id + 2]))]
        return values[(*batch, self.id if values.ndim > len(batch) + 1 else slice(self.id, self.id + 1))]


def named(data: Any, names: Names) -> Any:
    """An engine's state as a user gets it. Zeros in place of some sensors must not pass for `sensordata`."""
    hidden = {"sensordata": None, "partial_sensordata": data.sensordata} if names.lacking else {}
    return data._replace(names=names, **hidden)


def placed(rotation: jax.Array, local: np.ndarray) -> jax.Array:
    """Constant matrices or vectors in the frames of bodies, turned to the world's axes."""
    return jnp.einsum(
        "...nij,njk->...nik" if local.ndim == 3 else "...nij,nj->...ni", rotation, local, precision="highest"
    )


def _matrices(quaternions: np.ndarray) -> np.ndarray:
    w, vector = quaternions[:, :1, None], quaternions[:, 1:]
    cross = np.cross(np.eye(3), vector[:, None])
    return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross, np.float32)
