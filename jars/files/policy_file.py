"""`policy.npz`: a trained policy with its statistics, as plain arrays. docs/formats.md has the format."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jars import policies, spaces
from jars.actor import Actor, Controller
from jars.errors import JarsError
from jars.files import archive, ars_file, pretrained
from jars.normalizer import Scaling
from jars.policies import Policy
from jars.space_maps import EnvSpaces, OutputMap

FILE_NAME = "policy.npz"
VERSION = 2


class SavedPolicy(NamedTuple):
    """A policy, and what its file records of where it was trained."""

    actor: Actor
    task: str | None = None
    physics: str | None = None
    horizon: int | None = None
    action_repeat: int = 1
    model: dict[str, Any] | None = None  # its fingerprint
    simplify: tuple[str, ...] = ()
    task_options: dict[str, Any] | None = None
    wiring: dict[str, Any] | None = None  # see `Spec`


def save(
    path: str | os.PathLike[str],
    actor: Actor,
    *,
    task: str | None = None,
    physics: str | None = None,
    horizon: int | None = None,
    action_repeat: int = 1,
    model: Mapping[str, Any] | None = None,
    simplify: Sequence[str] = (),
    task_options: Mapping[str, Any] | None = None,
    wiring: Mapping[str, Any] | None = None,
) -> None:
    """Writes `actor` to exactly this path, atomically. The other arguments are defaults for `jars.eval`."""
    controller, actions = actor.controller, actor.controller.actions
    arrays = {"mean": np.asarray(actor.scaling.mean), "scale": np.asarray(actor.scaling.scale)}
    space: dict[str, Any]
    if isinstance(actions, spaces.Box):
        space = {"kind": "box"}
        arrays.update(low=np.array(actions.low, np.float64), high=np.array(actions.high, np.float64))
    else:
        space = {"kind": "discrete", "choices": actions.choices}
    header = {
        "policy": dict(controller.policy.recipe),
        "observation": [field._asdict() for field in controller.layout],
        "observation_clip": controller.observation_clip,
        "actions": space,
        "output_map": dataclasses.asdict(controller.output_map),
        "env_spaces": controller.env_spaces and dataclasses.asdict(controller.env_spaces),
        "mask": controller.mask,
        "model": model,
        "task": task,
        "physics": physics,
        "simplify": simplify,
        "task_options": task_options,
        "wiring": wiring,
        "horizon": horizon,
        "action_repeat": action_repeat,
    }
    arrays.update(archive.flatten("params", actor.params))
    archive.replace_file(Path(path), archive.encode("policy", VERSION, _as_json(header), arrays))


def load(path: str | os.PathLike[str], policy: Any = None) -> Actor:
    """Loads a trained policy as `action = act(observation)`, normalization included. It runs no code.

    Args:
        path: a run folder, a `policy.npz`, one of the ARS authors' files, or "pretrained:TASK".
        policy: the Flax module or the `Policy` that was trained, where it was your own.
    """
    return read(path, policy).actor


def read(path: str | os.PathLike[str], policy: Any = None) -> SavedPolicy:
    """Like `load`, with the task and the physics that the file records."""
    path = pretrained.locate(path)
    if path.is_dir():
        path = path / FILE_NAME
    if ars_file.is_ars_file(path):
        return SavedPolicy(ars_file.read(path))

    header, arrays = archive.read(path, "policy", VERSION)
    with archive.damage(path):
        recipe = {name: _as_tuples(value) for name, value in header["policy"].items()}
        layout = tuple(
            spaces.Field(tuple(field["path"]), tuple(field["shape"]), int(field["classes"]))
            for field in header["observation"]
        )
        actions: spaces.ActionSpace
        if header["actions"]["kind"] == "box":
            actions = spaces.Box(tuple(arrays["low"].tolist()), tuple(arrays["high"].tolist()))
        else:
            actions = spaces.Discrete(_as_tuples(header["actions"]["choices"]))
        bound = None if header["observation_clip"] is None else float(header["observation_clip"])
        controller = Controller(_rebuild(recipe, policy, path), layout, actions, bound)
        if header["version"] > 1:
            controller = _with_maps(controller, header)
        controller.check_size()
        model = dict(header.get("model") or {}) or None
        vector = jax.ShapeDtypeStruct((controller.num_features,), np.float32)
        scaling = Scaling(*(archive.unflatten(name, arrays, vector, path) for name in ("mean", "scale")))
        task, physics = (None if header[name] is None else str(header[name]) for name in ("task", "physics"))
        horizon, action_repeat = header["horizon"], header["action_repeat"]
        simplify = tuple(map(str, header.get("simplify", ())))
        options, wiring = (dict(header.get(name) or {}) for name in ("task_options", "wiring"))

    shapes = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
    actor = Actor(controller, archive.unflatten("params", arrays, shapes, path), scaling)
    return SavedPolicy(actor, task, physics, horizon, action_repeat, model, simplify, options, wiring)


def _with_maps(controller: Controller, header: archive.Header) -> Controller:
    own = header["env_spaces"] and EnvSpaces(**{k: _as_tuples(v) for k, v in header["env_spaces"].items()})
    output_map, outputs = OutputMap.from_json(header["output_map"]), controller.actions.outputs
    if (len(output_map.centre), len(output_map.scale)) not in ((0, 0), (outputs, outputs)):
        raise ValueError(f"its output_map is not for {outputs} outputs")
    return dataclasses.replace(controller, output_map=output_map, env_spaces=own, mask=header["mask"])


def _rebuild(recipe: dict[str, Any], own: Any, path: Path) -> Policy:
    name = recipe.pop("name")
    if isinstance(own, Policy):
        return own
    if name == "flax":
        if own is None:
            raise JarsError(f"{path} was trained with your own Flax module: jars.load(path, policy=module)")
        return policies.flax(own, **recipe)
    if name not in policies.POLICIES:
        raise JarsError(f"{path} holds a {name!r} policy: upgrade jars, or if it is your own, pass policy=")
    if own is not None:
        raise JarsError(f"{path} holds a built-in {name} policy, which loads without policy=")
    return policies.POLICIES[name](**recipe)


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        return value.tolist()
    if value is not None and not isinstance(value, str | int | float):
        raise JarsError(f"a policy file holds only plain values, and this policy's recipe has {value!r}")
    return value


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
