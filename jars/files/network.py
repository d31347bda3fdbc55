"""Any policy's network as plain data, so that it loads and exports without the code that defined it.

A network is a list of operations on float32 arrays, with 1 for true. docs/formats.md lists them.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jars._base import interpreter
from jars._base.types import PyTree
from jars.acting.actor import MOST_PARAMETERS, Actor
from jars.errors import JarsError
from jars.files import archive
from jars.kernels.jaxprs import CALLS
from jars.policies import Policy

FEATURES, MEMORY, FIRST_MEMORY = "features", "memory", "network/memory"

ELEMENTWISE: dict[str, Callable[..., jax.Array]] = {
    **{name: getattr(jax.lax, name) for name in ("neg", "abs", "sign", "floor", "sqrt", "sin", "cos", "erf")},
    **{name: getattr(jax.lax, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "logistic")},
    **{"add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply, "div": jnp.divide, "pow": jnp.power},
    **{"max": jnp.maximum, "min": jnp.minimum, "lt": jnp.less, "eq": jnp.equal},
    "select_n": lambda choice, no, yes: jnp.where(choice > 0.5, yes, no),
}
REDUCTIONS: dict[str, Any] = {"reduce_sum": jnp.sum, "reduce_max": jnp.max, "reduce_min": jnp.min}

# Primitives in terms of those above: (adds an operation, *operands) -> the result.
_DERIVED: dict[str, Callable[..., Any]] = {
    "square": lambda op, x: op("mul", x, x),
    "rsqrt": lambda op, x: op("div", 1, op("sqrt", x)),
    "erfc": lambda op, x: op("sub", 1, op("erf", x)),
    "clamp": lambda op, low, x, high: op("min", op("max", x, low), high),
    "is_finite": lambda op, x: op("lt", op("abs", x), np.inf),
    "gt": lambda op, a, b: op("lt", b, a),
    "ge": lambda op, a, b: op("sub", 1, op("lt", a, b)),
    "le": lambda op, a, b: op("sub", 1, op("lt", b, a)),
    "ne": lambda op, a, b: op("sub", 1, op("eq", a, b)),
    "not": lambda op, x: op("sub", 1, x),
    "and": lambda op, a, b: op("min", a, b),
    "or": lambda op, a, b: op("max", a, b),
    **dict.fromkeys(("copy", "stop_gradient"), lambda op, x: x),
}
# These only move entries about, so running one on the entries' numbers tells what it does.
_MOVES = (
    *("reshape", "squeeze", "transpose", "broadcast_in_dim", "slice", "split", "concatenate", "stack"),
    *("unstack", "tile", "rev", "pad", "gather", "scatter", "dynamic_slice", "dynamic_update_slice"),
)
_MOST_MOVED = 2**24  # float32 counts this far


class Network(NamedTuple):
    """Each node is [operation, names of its operands, argument], and its result is named by its number."""

    nodes: list[Any]
    outputs: list[str]  # the names of the next memory, as one vector, and of the policy's outputs
    constants: archive.Arrays


class _Value(NamedTuple):
    name: str
    shape: tuple[int, ...]


def record(actor: Actor) -> Network:
    """Traces a policy, or raises a `JarsError` that names an operation that a network cannot hold."""
    policy = actor.controller.policy
    memory, unravel = ravel_pytree(policy.initial_state())

    def apply(params: PyTree, memory: jax.Array, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        memory, outputs = policy.apply(params, unravel(memory), features)
        return ravel_pytree(memory)[0], outputs

    features = np.zeros(actor.controller.num_features, np.float32)
    inputs: dict[str, Any] = archive.named("params", actor.params) | {MEMORY: memory, FEATURES: features}
    recorder = _Recorder(Network([], [], {FIRST_MEMORY: np.asarray(memory, np.float32)}))
    values = [_Value(name, np.shape(x)) for name, x in inputs.items()]
    results = interpreter.run(jax.make_jaxpr(apply)(actor.params, memory, features), values, recorder.results)
    return recorder.network._replace(outputs=list(map(recorder.name, results)))


def as_policy(network: Network, params: PyTree, recipe: Mapping[str, Any], clip: bool) -> Policy:
    """The policy that a network describes. Any memory is one vector."""
    first = np.float32(network.constants[FIRST_MEMORY])

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        values = {**network.constants, **archive.named("params", params), FEATURES: features}
        values[MEMORY] = memory if first.size else first
        for number, (operation, operands, argument) in enumerate(network.nodes):
            values[str(number)] = result = evaluate(operation, [values[name] for name in operands], argument)
            if result.size > MOST_PARAMETERS:
                raise JarsError(f"its network has {result.size:,} values at once, past {MOST_PARAMETERS:,}")
        next_memory, outputs = (jnp.asarray(values[name]) for name in network.outputs)
        return next_memory if first.size else (), outputs

    return Policy(lambda *_: params, lambda: jnp.asarray(first) if first.size else (), apply, clip, recipe)


def evaluate(operation: str, operands: Sequence[Any], argument: Any) -> jax.Array:
    """The result of one node."""
    if operation == "take":
        joined, places = jnp.concatenate([jnp.ravel(x) for x in operands[:-1]]), operands[-1]
        if places.size and not 0 <= places.min() <= places.max() < joined.size:
            raise ValueError("its network takes an entry that does not exist")
        return joined[places]
    if operation == "reshape":
        return jnp.reshape(operands[0], argument)
    if operation == "dot_general":
        return jax.lax.dot_general(operands[0], operands[1], argument, precision="highest")
    if operation in REDUCTIONS:
        return REDUCTIONS[operation](operands[0], tuple(argument))
    return ELEMENTWISE[operation](*operands).astype(jnp.float32)


class _Recorder:
    def __init__(self, network: Network) -> None:
        self.network = network

    def name(self, value: Any, kind: type = np.float32) -> str:
        if isinstance(value, _Value):
            return value.name
        self.network.constants[name := f"network/{len(self.network.constants)}"] = np.asarray(value, kind)
        return name

    def results(self, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return interpreter.run(params[CALLS[name]], operands, self.results)
        if not any(isinstance(x, _Value) for x in operands):
            return interpreter.bind(equation, operands)
        for result in equation.outvars:
            if result.aval.dtype not in (np.float32, np.float64, bool):
                raise JarsError(f"the network computes in {result.aval.dtype}")
        if name in _MOVES:
            return self._moves(equation, operands)
        op = functools.partial(self._add, equation.outvars[0].aval.shape)
        if name in _DERIVED:
            return [_DERIVED[name](op, *operands)]
        if name == "convert_element_type":
            return [_DERIVED["ne"](op, *operands, 0) if params["new_dtype"] == np.bool_ else operands[0]]
        if name == "integer_pow":
            return [op("pow", *operands, params["y"])]
        if name == "dot_general" or name in REDUCTIONS:
            return [op(name, *operands, argument=params.get("axes", params.get("dimension_numbers")))]
        if name in ELEMENTWISE:
            return [op(name, *operands)]
        raise JarsError(f"the network uses JAX's {name}")

    def _moves(self, equation: Any, operands: list[Any]) -> list[_Value]:
        sources, numbers, count = [], [], 0
        for operand, variable in zip(operands, equation.invars, strict=True):
            if jnp.issubdtype(variable.aval.dtype, jnp.integer):
                numbers.append(operand)
                continue
            sources.append(operand)
            own = np.arange(count, count := count + math.prod(variable.aval.shape), dtype=np.float32)
            numbers.append(own.reshape(variable.aval.shape))
        results = []
        for places in map(np.asarray, interpreter.bind(equation, numbers)):
            if count > _MOST_MOVED or np.isnan(places).any():
                raise JarsError(f"the network's {equation.primitive.name} is too large, or out of bounds")
            if len(sources) == 1 and np.array_equal(places.ravel(), np.arange(count)):
                results.append(self._add(places.shape, "reshape", *sources, argument=places.shape))
            else:
                named = _Value(self.name(places, np.int32), places.shape)
                results.append(self._add(places.shape, "take", *sources, named))
        return results

    def _add(self, shape: tuple[int, ...], operation: str, *operands: Any, argument: Any = None) -> _Value:
        self.network.nodes.append([operation, list(map(self.name, operands)), argument])
        return _Value(str(len(self.network.nodes) - 1), shape)
