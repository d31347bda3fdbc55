"""A policy as an ONNX graph: `Controller.act`, stage by stage, with a leading batch axis."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from jars import spaces
from jars.actor import Actor
from jars.errors import JarsError, missing_extra
from jars.files import archive, network, onnx_network
from jars.files.onnx_network import Batch
from jars.space_maps import EnvSpaces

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

    def input(self, name: str, kind: type, shape: Sequence[int]) -> str:
        self._parts["inputs"].append(self._declared(name, kind, shape))
        return name

    def output(self, name: str, value: str, kind: type, shape: Sequence[int]) -> None:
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

    def _declared(self, name: str, kind: type, shape: Sequence[int]) -> Any:
        element = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        return self._onnx.helper.make_tensor_value_info(name, element, ["batch", *shape])

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        constants, array = self._parts["initializer"], np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        constants.append(self._onnx.numpy_helper.from_array(array, f"constant_{len(constants)}"))
        return constants[-1].name


def encode(actor: Actor) -> bytes:
    """The bytes of an ONNX model that acts as the policy does."""
    controller = actor.controller
    try:
        found = network.record(actor)
    except JarsError as error:
        raise JarsError(f"this policy cannot be exported, for {error}") from None
    graph = _Graph()
    features = graph("Concat", *(_field(graph, field) for field in controller.layout), axis=1)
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

    actions = controller.actions
    if isinstance(actions, spaces.Discrete):
        # A policy file of version 1 does not say whether its dictionary observation held a mask.
        may_have_mask = any(field.path and isinstance(field.path[0], str) for field in controller.layout)
        takes_mask = may_have_mask or controller.mask
        _choose(graph, actions, _masked(graph, outputs, actions.outputs) if takes_mask else outputs)
    else:
        stretch = controller.output_map
        outputs = graph("Tanh", outputs) if stretch.squashes else outputs
        if stretch.centre:
            outputs = graph("Add", graph("Mul", outputs, stretch.scale), stretch.centre)
        outputs = graph("Round", outputs) if stretch.rounds else outputs
        if controller.policy.clip or stretch.rounds:
            outputs = graph(
                "Min", graph("Max", outputs, np.array(actions.low, float)), np.array(actions.high, float)
            )
        graph.output("action", outputs, np.float32, [actions.outputs])
    if first.size:
        graph.output("next_state", memory, np.float32, first.shape)
    own = controller.env_spaces or EnvSpaces.of(actions)
    starts = {_input_name(path): start for path, start in own.observation_starts}
    metadata: dict[str, Any] = {"action_space": own.describe(actions), "observation_start": starts}
    extras = {"wiring": actor.origin.wiring, "initial_state": first.tolist()}
    return graph.encode(metadata | {name: value for name, value in extras.items() if value})


def _input_name(path: spaces.Path) -> str:
    return ".".join(map(str, ("observation", *path)))


def _field(graph: _Graph, field: spaces.Field) -> str:
    value = graph.input(_input_name(field.path), np.int64 if field.classes else np.float32, field.shape)
    if field.classes:
        matches = graph("Equal", graph("Unsqueeze", value, [-1]), np.arange(field.classes))
        value = graph("Where", matches, 1.0, 0.0)
    return graph("Reshape", value, [-1, field.size])


def _masked(graph: _Graph, outputs: str, size: int) -> str:
    legal = graph.input(f"observation.{spaces.ACTION_MASK}", np.bool_, [size])
    return graph("Where", legal, graph("Max", outputs, _LOWEST), -np.inf)


def _choose(graph: _Graph, actions: spaces.Discrete, outputs: str) -> None:
    if not isinstance(actions.choices, tuple):
        graph.output("action", graph("ArgMax", outputs, axis=1, keepdims=0), np.int64, [])
        return
    stops = np.cumsum(actions.choices).tolist()
    parts = [graph.columns(outputs, start, stop) for start, stop in zip([0, *stops], stops, strict=False)]
    choices = graph("Concat", *(graph("ArgMax", part, axis=1) for part in parts), axis=1)
    graph.output("action", choices, np.int64, [len(parts)])
