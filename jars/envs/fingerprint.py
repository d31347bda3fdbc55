"""Tells whether a MuJoCo model is the one that a policy was trained on, and if not, what differs."""

import hashlib
import importlib.metadata
import re
import sys
from typing import Any

import numpy as np

from jars.envs.environment import Environment
from jars.envs.origin import Origin

Fingerprint = dict[str, Any]

# The fields of `MjModel` that can change a motion, less those that only colour it or follow from others.
_PHYSICAL = re.compile(
    r"(body|jnt|dof|geom|site|actuator|tendon|wrap|eq|pair|exclude|sensor|key)_\w+"
    r"|qpos0|qpos_spring|mesh_vert|hfield_(size|data)"
)
_INCIDENTAL = re.compile(
    r"\w+(adr|num|nnz|colind|rgba|matid|group|user|[a-zM]0|subtreemass|rbound|aabb|sameframe|simple|rootid"
    r"|weldid|treeid|_length|_width)"
)
_DESPITE = ("qpos0", "eq_active0", "actuator_group")
_VERSION = "mujoco"
_MOST_NAMED = 8


def of(env: Environment) -> Fingerprint | None:
    """A short hash of each field that is not all zeros, where the environment has a model."""
    model = env.host.model if env.host else env.simulation.model
    if not _is_model(model):
        return None
    return of_model(model, env.simulation.dt) | {_VERSION: importlib.metadata.version("mujoco")}


def origin_of(env: Environment, **training: Any) -> Origin:
    """The origin of the policies that are trained in `env`."""
    return env.made_from._replace(model=of(env), **training)


def of_model(model: Any, dt: float | None = None) -> Fingerprint:
    """The hashes of the fields alone."""
    names = [name for name in dir(model) if _PHYSICAL.fullmatch(name)]
    fields = {
        name: getattr(model, name) for name in names if name in _DESPITE or not _INCIDENTAL.fullmatch(name)
    }
    fields |= {f"opt.{name}": getattr(model.opt, name) for name in dir(model.opt) if not name.startswith("_")}
    fields["seconds in a step"] = dt or 0
    return {name: _hash(value) for name, value in fields.items() if not callable(value) and np.any(value)}


def model_hash(env: Environment) -> str | None:
    """The hash of the whole compiled MuJoCo model, where the environment has one."""
    if not _is_model(model := env.simulation.model):
        return None
    return hashlib.sha256(as_bytes(model)).hexdigest()


def as_bytes(model: Any) -> bytes:
    """The content of a compiled model's .mjb file."""
    import mujoco

    content = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, content)
    return content.tobytes()


def change(old: Fingerprint | None, new: Fingerprint | None) -> str | None:
    """A sentence on how the model has changed, or None if it has not or if that is unknown."""
    if not old or not new:
        return None
    same_version, said = old.get(_VERSION) == new[_VERSION], "the model is not the one that was trained on"
    # Another version of MuJoCo has other fields.
    names = (old.keys() | new.keys() if same_version else old.keys() & new.keys()) - {_VERSION}
    if not (changed := sorted(name for name in names if old.get(name) != new.get(name))):
        return None
    more = f" and {len(changed) - _MOST_NAMED} more" if len(changed) > _MOST_NAMED else ""
    return f"{said}: {', '.join(changed[:_MOST_NAMED])}{more} changed"


def rewiring(old: dict[str, Any] | None, new: dict[str, Any] | None) -> str | None:
    """A sentence on how a walking robot's observations and actions have changed meaning, if they have."""

    def is_same(a: Any, b: Any) -> bool:
        is_text = np.asarray(a).dtype.kind == "U"
        return a == b if is_text else np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-3, 1e-3)

    changed = (
        [name for name in old if not is_same(old[name], new.get(name, old[name]))] if old and new else []
    )
    return f"the gait is not the one that was trained with: {', '.join(changed)} changed" if changed else None


def _is_model(found: Any) -> bool:
    return "mujoco" in sys.modules and isinstance(found, sys.modules["mujoco"].MjModel)


def _hash(value: Any) -> str:
    # Another processor compiles a model to other last digits.
    rounded = np.asarray(np.round(np.asarray(value, float), 10) + 0.0, np.float32)
    return hashlib.sha256(rounded.tobytes()).hexdigest()[:8]
