"""Any policy's network as plain data, so that it loads and exports without the code that defined it.

A network is a list of operations on float32 arrays, with 1 for true. docs/reference/formats.md lists them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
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


class Value(NamedTuple):
    """An input of a traced function, or what depends on one. Every other operand is a NumPy array."""

    name: str
    shape: tuple[int, ...]


# (operation, operands, argument, the result's shape) -> the result's name
Write = Callable[[str, list[Any], Any, tuple[int, ...]], str]


def trace(closed: core.ClosedJaxpr, inputs: Sequence[Any], write: Write) -> list[Any]:
    """Writes a jaxpr as a network's operations, or raises a `JarsError` that names one that it lacks."""

    def results(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name in CALLS:
            return interpreter.run(params[CALLS[name]], operands, results)
        if not any(isinstance(x, Value) for x in operands):
            return interpreter.bind(equation, operands)
        return _rewritten(equation, operands, write)

    return list(map(_operand, interpreter.run(closed, inputs, results)))


def with_flat_memory(policy: Policy) -> tuple[np.ndarray, Callable[..., tuple[jax.Array, jax.Array]]]:
    """A policy's first memory as one vector, and its `apply` for such vectors."""
    first, unravel = ravel_pytree(policy.initial_state())

    def apply(params: PyTree, memory: jax.Array, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        memory, outputs = policy.apply(params, unravel(memory), features)
        return ravel_pytree(memory)[0], outputs

    return np.asarray(first), apply


def record(actor: Actor) -> Network:
    """The network of an actor's policy."""
    first, apply = with_flat_memory(actor.controller.policy)
    nodes: list[Any] = []
    constants = {FIRST_MEMORY: _operand(first)}

    def name(operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        constants[new := f"network/{len(constants)}"] = operand
        return new

    def write(operation: str, operands: list[Any], argument: Any, shape: tuple[int, ...]) -> str:
        nodes.append([operation, list(map(name, operands)), argument])
        return str(len(nodes) - 1)

    features = np.zeros(actor.controller.num_features, np.float32)
    inputs = archive.named("params", actor.params) | {MEMORY: first, FEATURES: features}
    closed = jax.make_jaxpr(apply)(actor.params, first, features)
    outputs = trace(closed, [Value(key, np.shape(x)) for key, x in inputs.items()], write)
    return Network(nodes, list(map(name, outputs)), constants)


def as_policy(network: Network, params: PyTree, recipe: Mapping[str, Any], clip: bool) -> Policy:
    """The policy that a network describes. Any memory is one vector."""
    first = np.float32(network.constants[FIRST_MEMORY])

    def apply(params: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        values = {**network.constants, **archive.named("params", params), FEATURES: features}
        values[MEMORY] = memory if first.size else first
        for number, (operation, operands, argument) in enumerate(network.nodes):
            values[str(number)] = result = _evaluate(operation, [values[x] for x in operands], argument)
            if result.size > MOST_PARAMETERS:
                raise JarsError(f"its network has {result.size:,} values at once, past {MOST_PARAMETERS:,}")
        next_memory, outputs = (jnp.asarray(values[name]) for name in network.outputs)
        return next_memory if first.size else (), outputs

    return Policy(lambda *_: params, lambda: jnp.asarray(first) if first.size else (), apply, clip, recipe)


def _evaluate(operation: str, operands: Sequence[Any], argument: Any) -> jax.Array:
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


def _operand(value: Any) -> Any:
    return value if isinstance(value, Value) else np.asarray(value, np.float32)


def _rewritten(equation: Any, operands: list[Any], write: Write) -> list[Value]:
    """The results of one of JAX's equations."""
    name, params, shape = equation.primitive.name, equation.params, equation.outvars[0].aval.shape

    def op(operation: str, *operands: Any, argument: Any = None) -> Value:
        return Value(write(operation, list(map(_operand, operands)), argument, shape), shape)

    for result in equation.outvars:
        if result.aval.dtype not in (np.float32, np.float64, bool):
            raise JarsError(f"the network computes in {result.aval.dtype}")
    if name in _MOVES:
        return _moved(equation, operands, write)
    if name in _DERIVED:
        return [_DERIVED[name](op, *operands)]
    if name == "convert_element_type":
        return [_DERIVED["ne"](op, *operands, 0) if params["new_dtype"] == np.bool_ else operands[0]]
    if name == "integer_pow":
        return [op("pow", *operands, params["y"])]
    if name == "dot_general" or name in REDUCTIONS or name in ELEMENTWISE:
        return [op(name, *operands, argument=params.get("axes", params.get("dimension_numbers")))]
    raise JarsError(f"the network uses JAX's {name}")


def _moved(equation: Any, operands: list[Any], write: Write) -> list[Value]:
    sources, numbers, count = [], [], 0
    for operand, variable in zip(operands, equation.invars, strict=True):
        if jnp.issubdtype(variable.aval.dtype, jnp.integer):
            numbers.append(operand)
            continue
        sources.append(_operand(operand))
        own = np.arange(count, count := count + math.prod(variable.aval.shape), dtype=np.float32)
        numbers.append(own.reshape(variable.aval.shape))
    results = []
    for places in map(np.asarray, interpreter.bind(equation, numbers)):
        if count > _MOST_MOVED or np.isnan(places).any():
            raise JarsError(f"the network's {equation.primitive.name} is too large, or out of bounds")
        if len(sources) == 1 and np.array_equal(places.ravel(), np.arange(count)):
            name = write("reshape", sources, places.shape, places.shape)
        else:
            name = write("take", [*sources, places.astype(np.int32)], None, places.shape)
        results.append(Value(name, places.shape))
    return results
