"""A policy as an ONNX graph: `Actor.predict`, stage by stage, with a leading batch axis."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.errors import JarsError, missing_extra
from jars.files import network, onnx_network
from jars.files.network import Value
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

    def cast(self, value: Any, kind: DTypeLike) -> str:
        return self("Cast", value, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def doubles(self, values: Any) -> str:
        return self._constant(np.array(values, np.float64))

    def output(self, name: str, value: str, kind: DTypeLike, shape: Sequence[int]) -> None:
        self._parts["outputs"].append(self._declared(self("Identity", value, output=name), kind, shape))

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
    graph, controller, actions = _Graph(), actor.controller, actor.controller.actions
    own = controller.env_spaces or EnvSpaces.of(actions)
    joined = graph("Concat", *(_field(graph, field, own) for field in controller.layout), axis=1)
    features, (first, closed) = Value(joined, (controller.num_features,)), from_features(actor)
    state = Value(graph.input("state", np.float32, first.shape), first.shape) if first.size else first
    try:
        memory, outputs = network.trace(
            closed, [state, features], functools.partial(onnx_network.write, graph)
        )
    except JarsError as error:
        raise JarsError(f"this policy cannot be exported, for {error}") from None
    outputs = onnx_network.batched(graph, outputs, features).name

    if isinstance(actions, spaces.Discrete):
        action = _chosen(graph, actions, _masked(graph, actions, outputs) if controller.mask else outputs)
        action = graph("Add", action, own.start) if own.start else action
    else:
        action = _continuous(graph, controller, actions, outputs, own)
    action = graph("Reshape", graph.cast(action, own.dtype), [-1, *own.shape])
    graph.output("action", action, own.dtype, own.shape)
    if first.size:
        graph.output(
            "next_state", onnx_network.batched(graph, memory, features).name, np.float32, first.shape
        )

    space = own.describe(actions)
    # `start` and `observation_start` say what is left for a caller to add and to take off: nothing.
    if "start" in space:
        space |= {"low": space["start"], "start": np.zeros_like(space["start"]).tolist()}
    metadata = {"action_space": space, "observation_start": {}, "action_repeat": actor.origin.action_repeat}
    extras = {"wiring": actor.origin.wiring, "initial_state": first.tolist()}
    return graph.encode(metadata | {name: value for name, value in extras.items() if value})


def from_features(actor: Actor) -> tuple[np.ndarray, Any]:
    """The first memory, and the jaxpr from a memory and raw features to the next and unrounded actions."""
    features = np.zeros(actor.controller.num_features, np.float32)
    flat = dataclasses.replace(actor.controller, layout=spaces.layout_of(features))
    first, apply = network.with_flat_memory(flat.policy)

    def step(memory: jax.Array, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        memory, outputs = apply(actor.params, memory, flat.normalized(actor.scaling, features))
        return memory, flat.output_map.stretch(outputs)

    return first, jax.make_jaxpr(step)(first, features)


def _field(graph: _Graph, field: spaces.Field, own: EnvSpaces) -> str:
    name = ".".join(map(str, ("observation", *field.path)))
    value = graph.input(name, np.int64 if field.classes else np.float32, field.shape)
    if start := dict(own.observation_starts).get(field.path):
        value = graph("Sub", value, np.reshape(start, field.shape))
    if field.classes:
        matches = graph("Equal", graph("Unsqueeze", value, [-1]), np.arange(field.classes))
        value = graph("Where", matches, 1.0, 0.0)
    return graph("Reshape", value, [-1, field.size])


def _masked(graph: _Graph, actions: spaces.Discrete, outputs: str) -> str:
    legal = graph.input(f"observation.{spaces.ACTION_MASK}", np.bool_, [actions.outputs])
    return graph("Where", legal, graph("Max", outputs, _LOWEST), -np.inf)


def _chosen(graph: _Graph, actions: spaces.Discrete, outputs: str) -> str:
    stops = np.cumsum(actions.choices).tolist()
    parts = [graph("Slice", outputs, [start], [stop], [1]) for start, stop in itertools.pairwise([0, *stops])]
    return graph("Concat", *(graph("ArgMax", part, axis=1) for part in parts), axis=1)


def _continuous(graph: _Graph, controller: Controller, box: spaces.Box, outputs: str, own: EnvSpaces) -> str:
    if controller.output_map.rounds:
        outputs = graph("Round", outputs)
    elif not controller.policy.clip:
        return outputs
    low, high = np.array([box.low, box.high], float)
    # In float32 a bound such as 0.1 lies just outside its own range. Not every runtime has doubles.
    if own.dtype != "float32":
        outputs, low, high = graph.cast(outputs, np.float64), graph.doubles(low), graph.doubles(high)
    return graph("Min", graph("Max", outputs, low), high)
