"""The ARS authors' format: `arr_0 = [M, mean, std]`, for the action `M @ ((observation - mean) / std)`."""

import io
import pickle
import zipfile
from typing import Any

import numpy as np

from jars import spaces
from jars.actor import Actor
from jars.errors import JarsError


def encode(actor: Actor) -> tuple[bytes, list[str]]:
    """The file, and what it could not keep."""
    controller, actions = actor.controller, actor.controller.actions
    if obstacle := _obstacle(actor):
        raise JarsError(f"the ARS authors' format cannot hold {obstacle}; export to .onnx instead")
    assert isinstance(actions, spaces.Box)

    weights, mean, scale = (np.array(x, np.float64) for x in (actor.params["weights"], *actor.scaling))
    # Readers differ on a constant input. With no weights and a deviation of 1 it is ignored by all of them.
    constant = scale == 0
    weights, std = np.where(constant, 0.0, weights), 1.0 / np.where(constant, 1.0, scale)
    if controller.output_map.centre:
        weights = np.array(controller.output_map.scale)[:, None] * weights
        mean = mean - std * _features_that_give(np.array(controller.output_map.centre), weights)
    parts = np.empty(3, object)
    parts[:] = [weights, mean, std]

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file, file.open("arr_0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|O", "fortran_order": False, "shape": (3,)})
        member.write(_for_any_numpy(parts))
    clips = controller.policy.clip and np.isfinite([actions.low, actions.high]).any()
    dropped = "this format drops the policy's clipping: clip its actions to the task's bounds yourself"
    losses = [dropped] if clips else []
    if controller.env_spaces and len(controller.env_spaces.shape) != 1:
        losses.append(
            f"this format's actions are flat: reshape them to {controller.env_spaces.shape} yourself"
        )
    return content.getvalue(), losses


def _features_that_give(centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The format has no bias, but a moved mean can stand in for one."""
    features = np.linalg.lstsq(weights, centre)[0]
    if not np.allclose(weights @ features, centre):
        raise JarsError("the ARS authors' format cannot hold this policy's centred actions; export to .onnx")
    return features


def _obstacle(actor: Actor) -> str | None:
    controller = actor.controller
    (field, *others), name = controller.layout, controller.policy.recipe["name"]
    if name != "linear":
        return f"a policy that is not linear ({name})"
    if "bias" in actor.params:
        return "a bias"
    if not isinstance(controller.actions, spaces.Box) or controller.output_map.rounds:
        return "discrete actions"
    if controller.output_map.squashes:
        return "actions that pass through tanh"
    if others or field.path or field.classes or len(field.shape) != 1:
        return "an observation that is not one vector"
    if controller.observation_clip is not None:
        return "the clipping of observations"
    return None


def _for_any_numpy(value: Any) -> bytes:
    """A pickle with NumPy 1's module name, which NumPy 2 reads too. The authors' code runs on NumPy 1."""
    # Protocol 3 spells a name as a plain line, with no length to keep in step.
    return pickle.dumps(value, protocol=3).replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n")
