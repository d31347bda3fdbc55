"""A policy as an ONNX graph: `Controller.act`, stage by stage, with a leading batch axis."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jars import spaces
from jars.actor import Actor
from jars.errors import JarsError, missing_extra
from jars.space_maps import EnvSpaces
from jars.types import PyTree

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


def encode(actor: Actor, wiring: dict[str, Any] | None = None) -> bytes:
    """The bytes of an ONNX model that acts as the policy does, with any `wiring` among its metadata."""
    controller, recipe = actor.controller, actor.controller.policy.recipe
    if recipe["name"] not in _NETWORKS:
        raise JarsError(f"ONNX export knows the policies {', '.join(_NETWORKS)}, and not {recipe['name']}")
    graph = _Graph()
    features = graph("Concat", *(_field(graph, field) for field in controller.layout), axis=1)
    features = graph("Mul", graph("Sub", features, actor.scaling.mean), actor.scaling.scale)
    if controller.observation_clip is not None:
        bound = float(controller.observation_clip)
        features = graph("Clip", features, -bound, bound)
    outputs, memory = _NETWORKS[recipe["name"]](graph, actor, features)

    actions = controller.actions
    if isinstance(actions, spaces.Discrete):
        # A policy file of version 1 does not say whether its dictionary observation held a mask.
        may_have_mask = any(field.path and isinstance(field.path[0], str) for field in controller.layout)
        takes_mask = may_have_mask or controller.mask
        _choose(graph, actions, _masked(graph, outputs, actions.outputs) if takes_mask else outputs)
    else:
        stretch = controller.output_map
        if stretch.centre:
            outputs = graph("Add", graph("Mul", outputs, stretch.scale), stretch.centre)
        outputs = graph("Round", outputs) if stretch.rounds else outputs
        if controller.policy.clip or stretch.rounds:
            outputs = graph(
                "Min", graph("Max", outputs, np.array(actions.low, float)), np.array(actions.high, float)
            )
        graph.output("action", outputs, np.float32, [actions.outputs])
    if memory is not None:
        graph.output("next_state", memory, np.float32, actor.initial_state().shape)
    own = controller.env_spaces or EnvSpaces.of(actions)
    starts = {_input_name(path): start for path, start in own.observation_starts}
    metadata = {"action_space": own.describe(actions), "observation_start": starts}
    return graph.encode(metadata | ({"wiring": wiring} if wiring else {}))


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


def _dense(graph: _Graph, layer: PyTree, inputs: str) -> str:
    outputs = graph("MatMul", inputs, np.transpose(layer["weights"]))
    return graph("Add", outputs, layer["bias"]) if "bias" in layer else outputs


def _linear(graph: _Graph, actor: Actor, features: str) -> tuple[str, None]:
    return _dense(graph, actor.params, features), None


def _mlp(graph: _Graph, actor: Actor, features: str) -> tuple[str, None]:
    recipe = actor.controller.policy.recipe
    for index in range(len(recipe["hidden"])):
        layer = _dense(graph, actor.params[f"hidden{index}"], features)
        features = _ACTIVATIONS[recipe["activation"]](graph, layer)
    return _dense(graph, actor.params["output"], features), None


def _recurrent(graph: _Graph, actor: Actor, features: str) -> tuple[str, str]:
    size = actor.controller.policy.recipe["hidden"]
    memory = graph.input("state", np.float32, [size])
    layers = _dense(graph, actor.params["input"], features), _dense(graph, actor.params["memory"], memory)
    seen, recalled = ([graph.columns(layer, i * size, (i + 1) * size) for i in range(3)] for layer in layers)
    reset, keep = (graph("Sigmoid", graph("Add", seen[i], recalled[i])) for i in range(2))
    fresh = graph("Tanh", graph("Add", seen[2], graph("Mul", reset, recalled[2])))
    memory = graph("Add", graph("Mul", keep, memory), graph("Mul", graph("Sub", 1.0, keep), fresh))
    return _dense(graph, actor.params["output"], graph("Concat", features, memory, axis=1)), memory


_ACTIVATIONS: dict[str, Callable[[_Graph, str], str]] = {
    "tanh": lambda graph, x: graph("Tanh", x),
    "relu": lambda graph, x: graph("Relu", x),
    "swish": lambda graph, x: graph("Mul", x, graph("Sigmoid", x)),
}
# (graph, actor, normalized features) -> (outputs, the next memory)
_NETWORKS: dict[str, Callable[[_Graph, Actor, str], tuple[str, str | None]]] = {
    "linear": _linear,
    "mlp": _mlp,
    "recurrent": _recurrent,
}
