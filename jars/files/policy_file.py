"""`policy.npz`: a trained policy with its statistics, as plain arrays. docs/formats.md has the format."""

import contextlib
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
from jars.policies import Policy
from jars.spaces.maps import EnvSpaces, OutputMap

FILE_NAME, GROUP_FILE = "policy.npz", "group.yaml"
VERSION = 3
_SAMPLE = "sample"
_OF_THE_ORIGIN = (
    "task",
    "physics",
    "simplify",
    "task_options",
    "horizon",
    "action_repeat",
    "model",
    "wiring",
)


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
        **{name: getattr(actor.origin._replace(**origin), name) for name in _OF_THE_ORIGIN},
    }
    if not is_built_in(controller.policy):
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
        # A factory that the user has registered is their own code too.
        factory = policies.POLICIES.get(recipe["name"])
        is_recorded = "network" in header and policy is None and (not factory or _is_ours(factory))
        if is_recorded:
            rebuilt = _from_network(
                header, arrays, recipe, sum(field.size for field in layout), actions.outputs
            )
        else:
            rebuilt = _rebuild(recipe, policy, path)
        rebuilt = rebuilt._replace(clip=bool(header.get("clip", rebuilt.clip)))
        controller = Controller(rebuilt, layout, actions, bound)
        if header["version"] > 1:
            controller = _with_maps(controller, header)
        controller.check_size()
        model = dict(header.get("model") or {}) or None
        vector = jax.ShapeDtypeStruct((controller.num_features,), np.float32)
        scaling = Scaling(*(archive.unflatten(name, arrays, vector, path) for name in ("mean", "scale")))
        task, physics = (None if header[name] is None else str(header[name]) for name in ("task", "physics"))
        physics = physics if header["version"] > 2 else upgrade.physics(task, physics)
        horizon, action_repeat = header["horizon"], header["action_repeat"]
        simplify = tuple(map(str, header.get("simplify", ())))
        options, wiring = (header.get(name) and dict(header[name]) for name in ("task_options", "wiring"))

    shapes = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
    origin = Origin(task, physics, simplify, options, horizon, action_repeat, model, wiring)
    params = archive.unflatten("params", arrays, shapes, path)
    if _SAMPLE in arrays and not is_recorded:
        _check_acts_alike(arrays[_SAMPLE], _sample(controller, params), path)
    return Actor(controller, params, scaling, origin)


def is_built_in(policy: Policy) -> bool:
    """Whether its recipe alone gives this policy again. With `_replace`, any part may be another."""
    recipe = dict(policy.recipe)
    if _is_ours(factory := policies.POLICIES.get(recipe.pop("name"))):
        with contextlib.suppress(TypeError, JarsError):
            return _parts(factory(**recipe)) == _parts(policy)  # type: ignore[misc]
    return False


def _is_ours(function: Any) -> bool:
    return getattr(function, "__module__", None) == policies.__name__


def _parts(policy: Policy) -> list[Any]:
    """What decides how a policy acts, in a form that is equal for two calls of a factory."""
    functions: list[Any] = [policy.apply, policy.initial_state]
    return [policy.clip] + [
        (f.__code__, [cell.cell_contents for cell in f.__closure__ or ()]) if _is_ours(f) else f
        for f in functions
    ]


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


def _from_network(
    header: archive.Header, arrays: archive.Arrays, recipe: dict[str, Any], features: int, outputs: int
) -> Policy:
    constants = {name: array for name, array in arrays.items() if name.startswith("network/")}
    found = network.Network(_as_tuples(header["network"]["nodes"]), header["network"]["outputs"], constants)
    params = jax.tree.map(np.float32, archive.nested("params", arrays))
    policy = network.as_policy(found, params, recipe, bool(header["network"]["clip"]))
    example = jax.ShapeDtypeStruct((features,), np.float32)
    if jax.eval_shape(policy.apply, params, policy.initial_state(), example)[1].shape != (outputs,):
        raise ValueError(f"its network is not for {outputs} outputs")
    return policy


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
