"""The ARS authors' format: `arr_0 = [M, mean, std]`, for the action `M @ ((observation - mean) / std)`."""

import io
import pickle
import zipfile
from typing import Any

import numpy as np

from jars import spaces
from jars.acting.actor import Actor
from jars.errors import JarsError
from jars.files import ars_file
from jars.policies import BuiltIn


def encode(actor: Actor) -> bytes:
    """The bytes of a file that acts as the policy does."""
    controller, actions = actor.controller, actor.controller.actions
    if obstacle := _obstacle(actor):
        raise _cannot_hold(obstacle)
    assert isinstance(actions, spaces.Box)
    if controller.policy.clip and np.isfinite([actions.low, actions.high]).any():
        raise _cannot_hold("the clipping of actions", ', or train with --policy-options "{clip: false}"')

    weights, mean, scale = (np.array(x, np.float64) for x in (actor.params["weights"], *actor.scaling))
    # Readers differ on a constant input, and take a tiny deviation for one. Both go into the weights.
    folded = (scale == 0) | (scale > 0.5 / ars_file.CONSTANT_STD)
    std = 1.0 / np.where(folded, 1.0, scale)
    if stretch := controller.output_map.scale:
        centre = np.array(controller.output_map.centre) / stretch
        mean = mean - _features_that_give(centre, weights * (scale != 0)) / np.where(scale, scale, 1.0)
        weights = np.array(stretch)[:, None] * weights
    weights = weights * np.where(folded, scale, 1.0)
    parts = np.empty(3, object)
    parts[:] = [weights, mean, std]

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file, file.open("arr_0.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|O", "fortran_order": False, "shape": (3,)})
        member.write(_for_any_numpy(parts))
    return content.getvalue()


def _cannot_hold(what: str, other_way: str = "") -> JarsError:
    return JarsError(f"the ARS authors' format cannot hold {what}; export to .onnx instead{other_way}")


def _features_that_give(centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The format has no bias, but a moved mean can stand in for one."""
    features = np.linalg.lstsq(weights, centre)[0]
    # A reader in float32 loses the policy among large terms that cancel.
    error = np.abs(weights @ features - centre) + 1e-7 * np.abs(weights) @ np.abs(features)
    if (error > 1e-5 * (1 + np.abs(centre))).any():
        raise _cannot_hold("this policy's centred actions")
    return features


def _obstacle(actor: Actor) -> str | None:
    controller = actor.controller
    (field, *others), name = controller.layout, controller.policy.recipe["name"]
    if name != "linear":
        return f"a policy that is not linear ({name})"
    if not isinstance(controller.policy, BuiltIn):
        return "a network of your own"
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
    if controller.env_spaces and len(controller.env_spaces.shape) != 1:
        return f"actions of shape {controller.env_spaces.shape}"
    if actor.origin.action_repeat > 1:
        return f"an action_repeat of {actor.origin.action_repeat}"
    if actor.origin.wiring:
        return "a walking robot's controller"
    return None


def _for_any_numpy(value: Any) -> bytes:
    """A pickle with NumPy 1's module name, which NumPy 2 reads too. The authors' code runs on NumPy 1."""
    # Protocol 3 spells a name as a plain line, with no length to keep in step.
    return pickle.dumps(value, protocol=3).replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n")
