"""A policy as an ONNX graph: `Actor.predict`, stage by stage, with a leading batch axis."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.errors import JarsError, missing_extra
from jars.files import archive, network, onnx_network
from jars.files.onnx_network import Batch
from jars.spaces.maps import EnvSpaces

# Old enough for the runtimes on robots and phones.
_OPSET, _IR_VERSION = 13, 7
_LOWEST = np.finfo(np.float32).min


class _Graph:
    """Collects nodes. A value is the name of a node's output, or an array, which becomes a constant."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise missing_extra("ONNX export", "onnx") from None
        self._onnx = onnx
        self._parts: dict[str, list[Any]] = {"nodes": [], "inputs": [], "outputs": [], "initializer": []}

    def __call__(self, operator: str, *values: Any, output: str | None = None, **attributes: Any) -> str:
        nodes = self._parts["nodes"]
        output = output or f"{operator.lower()}_{len(nodes)}"
        inputs = [self._name(value) for value in values]
        nodes.append(self._onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def input(self, name: str, kind: DTypeLike, shape: Sequence[int]) -> str:
        self._parts["inputs"].append(self._declared(name, kind, shape))
        return name

    def optional_input(self, name: str, default: np.ndarray) -> str:
        self._parts["initializer"].append(self._onnx.numpy_helper.from_array(default[None], name))
        return self.input(name, default.dtype, default.shape)

    def cast(self, value: Any, kind: DTypeLike) -> str:
        return self("Cast", value, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def doubles(self, values: Any) -> str:
        return self._constant(np.array(values, np.float64))

    def output(self, name: str, value: str, kind: DTypeLike, shape: Sequence[int]) -> None:
        self._parts["outputs"].append(self._declared(self("Identity", value, output=name), kind, shape))

    def columns(self, value: str, start: int, stop: int) -> str:
        return self("Slice", value, [start], [stop], [1])

    def encode(self, metadata: dict[str, Any]) -> bytes:
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(name="policy", **self._parts),
            producer_name="jars",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
        return model.SerializeToString()

    def _declared(self, name: str, kind: DTypeLike, shape: Sequence[int]) -> Any:
        element = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        return self._onnx.helper.make_tensor_value_info(name, element, ["batch", *shape])

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        return self._constant(array.astype(np.int64 if array.dtype.kind == "i" else np.float32))

    def _constant(self, array: np.ndarray) -> str:
        constants = self._parts["initializer"]
        constants.append(self._onnx.numpy_helper.from_array(array, f"constant_{len(constants)}"))
        return constants[-1].name


def encode(actor: Actor) -> bytes:
    """The bytes of an ONNX model that acts as the policy does."""
    controller = actor.controller
    try:
        found = network.record(actor)
    except JarsError as error:
        raise JarsError(f"this policy cannot be exported, for {error}") from None
    graph, actions = _Graph(), controller.actions
    own = controller.env_spaces or EnvSpaces.of(actions)
    features = graph("Concat", *(_field(graph, field, own) for field in controller.layout), axis=1)
    features = graph("Mul", graph("Sub", features, actor.scaling.mean), actor.scaling.scale)
    if controller.observation_clip is not None:
        bound = float(controller.observation_clip)
        features = graph("Clip", features, -bound, bound)
    first = found.constants[network.FIRST_MEMORY]
    inputs: dict[str, Any] = {
        name: np.float32(x) for name, x in archive.flatten("params", actor.params).items()
    }
    inputs[network.FEATURES] = Batch(features, (controller.num_features,))
    inputs[network.MEMORY] = (
        Batch(graph.input("state", np.float32, first.shape), first.shape) if first.size else first
    )
    memory, outputs = onnx_network.translate(graph, found, inputs)

    if isinstance(actions, spaces.Discrete):
        action = _chosen(graph, actions, _masked(graph, controller, outputs))
        action = graph("Add", action, own.start) if own.start else action
    else:
        action = _continuous(graph, controller, actions, outputs, own)
    action = graph("Reshape", graph.cast(action, own.dtype), [-1, *own.shape])
    graph.output("action", action, own.dtype, own.shape)
    if first.size:
        graph.output("next_state", memory, np.float32, first.shape)

    space = own.describe(actions)
    # `start` and `observation_start` say what is left for a caller to add and to take off: nothing.
    if "start" in space:
        space |= {"low": space["start"], "start": np.zeros_like(space["start"]).tolist()}
    metadata = {"action_space": space, "observation_start": {}, "action_repeat": actor.origin.action_repeat}
    extras = {"wiring": actor.origin.wiring, "initial_state": first.tolist()}
    return graph.encode(metadata | {name: value for name, value in extras.items() if value})


def _field(graph: _Graph, field: spaces.Field, own: EnvSpaces) -> str:
    name = ".".join(map(str, ("observation", *field.path)))
    value = graph.input(name, np.int64 if field.classes else np.float32, field.shape)
    if start := dict(own.observation_starts).get(field.path):
        value = graph("Sub", value, np.reshape(start, field.shape))
    if field.classes:
        matches = graph("Equal", graph("Unsqueeze", value, [-1]), np.arange(field.classes))
        value = graph("Where", matches, 1.0, 0.0)
    return graph("Reshape", value, [-1, field.size])


def _masked(graph: _Graph, controller: Controller, outputs: str) -> str:
    name, size = f"observation.{spaces.ACTION_MASK}", controller.actions.outputs
    if controller.mask:
        legal = graph.input(name, np.bool_, [size])
    # A policy file of version 1 does not say whether its dictionary observation held a mask.
    elif any(field.path and isinstance(field.path[0], str) for field in controller.layout):
        legal = graph.optional_input(name, np.ones(size, bool))
    else:
        return outputs
    return graph("Where", legal, graph("Max", outputs, _LOWEST), -np.inf)


def _chosen(graph: _Graph, actions: spaces.Discrete, outputs: str) -> str:
    stops = np.cumsum(actions.choices).tolist()
    parts = [graph.columns(outputs, start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
    return graph("Concat", *(graph("ArgMax", part, axis=1) for part in parts), axis=1)


def _continuous(graph: _Graph, controller: Controller, box: spaces.Box, outputs: str, own: EnvSpaces) -> str:
    stretch = controller.output_map
    outputs = graph("Tanh", outputs) if stretch.squashes else outputs
    if stretch.centre:
        outputs = graph("Add", graph("Mul", outputs, stretch.scale), stretch.centre)
    outputs = graph("Round", outputs) if stretch.rounds else outputs
    if not (controller.policy.clip or stretch.rounds):
        return outputs
    low, high = np.array([box.low, box.high], float)
    # In float32 a bound such as 0.1 lies just outside its own range. Not every runtime has doubles.
    if own.dtype != "float32":
        outputs, low, high = graph.cast(outputs, np.float64), graph.doubles(low), graph.doubles(high)
    return graph("Min", graph("Max", outputs, low), high)
