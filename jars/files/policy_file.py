"""`policy.npz`: a trained policy with its statistics, as plain arrays. See docs/reference/formats.md."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jars import policies, spaces
from jars._base.types import PyTree
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.envs.origin import Origin
from jars.errors import JarsError, warn
from jars.files import archive, ars_file, network, pretrained, upgrade
from jars.files.archive import Arrays, Header
from jars.policies import Policy
from jars.spaces.maps import EnvSpaces, OutputMap

FILE_NAME, GROUP_FILE = "policy.npz", "group.yaml"
VERSION = 3
_SAMPLE = "sample"
# The fields of an `Origin` that a file keeps, and their types.
_ORIGIN: dict[str, Any] = {
    **{"task": str, "physics": str, "simplify": tuple, "task_options": dict},
    **{"horizon": int, "action_repeat": int, "model": dict, "wiring": dict},
}


def save(path: str | os.PathLike[str], actor: Actor, **origin: Any) -> None:
    """Writes `actor` to exactly this path, atomically. Any keywords replace those fields of its origin."""
    controller, actions = actor.controller, actor.controller.actions
    arrays = {"mean": np.asarray(actor.scaling.mean), "scale": np.asarray(actor.scaling.scale)}
    space: dict[str, Any]
    if isinstance(actions, spaces.Box):
        space = {"kind": "box"}
        arrays.update(low=np.array(actions.low, np.float64), high=np.array(actions.high, np.float64))
    else:
        space = {"kind": "discrete", "choices": actions.choices}
    header: dict[str, Any] = {
        "policy": dict(controller.policy.recipe),
        "observation": [field._asdict() for field in controller.layout],
        "observation_clip": controller.observation_clip,
        "actions": space,
        "output_map": dataclasses.asdict(controller.output_map),
        "env_spaces": controller.env_spaces and dataclasses.asdict(controller.env_spaces),
        "mask": controller.mask,
        **{name: getattr(actor.origin._replace(**origin), name) for name in _ORIGIN},
    }
    if not isinstance(controller.policy, policies.BuiltIn):
        header["clip"], arrays[_SAMPLE] = controller.policy.clip, _sample(controller, actor.params)
        try:
            nodes, outputs, constants = network.record(actor)
            header["network"] = {"nodes": nodes, "outputs": outputs, "clip": controller.policy.clip}
            arrays.update(constants)
        except JarsError as error:
            warn(f"{path} will load only with policy=, for {error}")
    arrays.update(archive.flatten("params", actor.params))
    archive.replace_file(Path(path), archive.encode("policy", VERSION, _as_json(header), arrays))


def load(path: str | os.PathLike[str], policy: Any = None) -> Actor:
    """Loads a trained policy as `action = act(observation)`, normalization included. It runs no code.

    Args:
        path: a run folder, a `policy.npz`, one of the ARS authors' files, or "pretrained:TASK".
        policy: the Flax module or the `Policy` that was trained, to run its code and not the file's record.
    """
    path = pretrained.locate(path)
    if (path / GROUP_FILE).is_file():
        raise JarsError(
            f"{path} holds a run for each seed: name one of its folders, such as {path / 'seed-0'}"
        )
    if path.is_dir():
        path = path / FILE_NAME
    if ars_file.is_ars_file(path):
        return ars_file.read(path)

    with archive.damage(path):
        header, arrays = archive.read(path, "policy", VERSION)
        header = upgrade.policy(header)
        is_recorded = "network" in header and policy is None
        rebuilt = _recorded(header, arrays) if is_recorded else _rebuilt(header, policy, path)
        controller = _controller(header, arrays, rebuilt)
        origin = {name: kind(header[name]) for name, kind in _ORIGIN.items() if header[name] is not None}
        vector = jax.ShapeDtypeStruct((controller.num_features,), np.float32)
        scaling = Scaling(*(archive.unflatten(name, arrays, vector, path) for name in ("mean", "scale")))
        shapes = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
        params = archive.unflatten("params", arrays, shapes, path)
        if is_recorded:
            _check_runs(controller, params)
    if _SAMPLE in arrays and not is_recorded:
        _check_acts_alike(arrays[_SAMPLE], _sample(controller, params), path)
    return Actor(controller, params, scaling, Origin(**origin))


def _controller(header: Header, arrays: Arrays, policy: Policy) -> Controller:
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
    output_map = OutputMap.from_json(header["output_map"])
    if (len(output_map.centre), len(output_map.scale)) not in ((0, 0), (actions.outputs, actions.outputs)):
        raise ValueError(f"its output_map is not for {actions.outputs} outputs")
    own = header["env_spaces"] and EnvSpaces(**_as_tuples(header["env_spaces"]))
    policy = policy._replace(clip=bool(header["clip"])) if "clip" in header else policy
    controller = Controller(policy, layout, actions, bound, output_map, own, header["mask"])
    controller.check_size()
    return controller


def _sample(controller: Controller, params: PyTree) -> np.ndarray:
    """The network's outputs for a few fixed inputs in a row."""
    inputs = np.sin(np.arange(1, 1 + 3 * controller.num_features)).astype(np.float32).reshape(3, -1)
    memory, found = controller.policy.initial_state(), []
    with jax.default_matmul_precision("highest"):
        for features in jax.device_put(inputs):
            memory, outputs = controller.policy.apply(params, memory, features)
            found.append(outputs)
    return np.array(found, np.float32)


def _check_acts_alike(then: np.ndarray, now: np.ndarray, path: Path) -> None:
    """A file holds parameters alone, which fit other code too: another activation, or other statistics."""
    with archive.damage(path):
        tolerance = 1e-2 * np.abs(then[np.isfinite(then)]).max(initial=0)
        if not np.allclose(now, then, 0, tolerance, equal_nan=True):
            raise JarsError(
                f"{path} was trained with another network than this one, which gives other outputs: "
                "pass as policy= the very one that was trained"
            )


def _check_runs(controller: Controller, params: PyTree) -> None:
    policy, outputs = controller.policy, controller.actions.outputs
    features = jax.ShapeDtypeStruct((controller.num_features,), np.float32)
    if jax.eval_shape(policy.apply, params, policy.initial_state(), features)[1].shape != (outputs,):
        raise ValueError(f"its network is not for {outputs} outputs")


def _recorded(header: Header, arrays: Arrays) -> Policy:
    constants = {name: array for name, array in arrays.items() if name.startswith("network/")}
    found = network.Network(_as_tuples(header["network"]["nodes"]), header["network"]["outputs"], constants)
    params = jax.tree.map(np.float32, archive.nested("params", arrays))
    return network.as_policy(found, params, _as_tuples(header["policy"]), header["clip"])


def _rebuilt(header: Header, own: Any, path: Path) -> Policy:
    recipe = _as_tuples(header["policy"])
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
    if isinstance(value, dict):
        return {name: _as_tuples(item) for name, item in value.items()}
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
