"""Reads jaxprs into plain `Program`s. Only this module knows how JAX's versions spell them.

A program has no dead equations, one kind of call, and a digest of everything that decides its results.
A random key is one uint64, with the key's first word in its low half.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jars.kernels.ir import U64, UnsupportedError

# An equation reads a variable by its number, or a constant.
Atom = int | np.ndarray


class Type(NamedTuple):
    """The shape and the element type of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype


class Equation(NamedTuple):
    """One primitive, applied to constants and earlier variables."""

    name: str
    inputs: list[Atom]
    outputs: list[int]
    types: list[Type]  # of the outputs
    params: dict[str, Any]
    is_real: bool  # whether it was traced within `real_numbers`


class Program(NamedTuple):
    """Its inputs are variables 0, 1, ... in order."""

    types: list[Type]  # of the inputs
    equations: list[Equation]
    outputs: list[Atom]
    digest: str
    size: int  # how many elements its equations give, with those of the programs within them

    def __repr__(self) -> str:
        return self.digest


_REAL = "jars_real_numbers"
# Primitives that only run a jaxpr, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "in_float64": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
# These say where a value lives, or repeat its type. Their text differs between otherwise equal programs.
_IGNORED = frozenset(
    {"sharding", "out_sharding", "dst_sharding", "devices", "srcs", "copy_semantics", "impl"}
)


def real_numbers() -> Any:
    """A context or a decorator, within which a kernel may treat floats as real numbers.

    There `x * 0`, `0 / x` and `x - x` are 0 even for an infinite or NaN x, and a zero may lose its sign. So
    a constant zero removes all the work that it multiplies. Outside a kernel it changes nothing.
    """
    return jax.named_scope(_REAL)


def read(jaxpr: Any) -> Program:
    """Reads a jaxpr, or raises `UnsupportedError` for a type that no kernel can hold."""
    return _Reader().program(jaxpr)


def is_key(value: Any) -> bool:
    """Whether an array or its abstract value is of JAX's typed random keys."""
    return jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


class _Reader:
    def __init__(self) -> None:
        # Holds each jaxpr too, so that its id is not reused.
        self._programs: dict[int, tuple[Any, Program]] = {}

    def program(self, closed: Any) -> Program:
        if id(closed) not in self._programs:
            self._programs[id(closed)] = closed, self._read(closed)
        return self._programs[id(closed)][1]

    def _read(self, closed: Any) -> Program:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        atoms: dict[Any, Atom] = {var: number for number, var in enumerate(jaxpr.invars)}
        atoms.update({v: _constant(value, v.aval) for v, value in zip(jaxpr.constvars, consts, strict=True)})

        def atom(var: Any) -> Atom:
            return _constant(var.val, var.aval) if isinstance(var, core.Literal) else atoms[var]

        equations, count = [], len(jaxpr.invars)
        for eqn in _needed(jaxpr):
            outputs = list(range(count, count := count + len(eqn.outvars)))
            name, params = self._operation(eqn)
            types = [_type(var.aval) for var in eqn.outvars]
            is_real = any(scope.name == _REAL for scope in eqn.source_info.name_stack.stack)
            equations.append(Equation(name, list(map(atom, eqn.invars)), outputs, types, params, is_real))
            atoms.update(zip(eqn.outvars, outputs, strict=True))
        types, results = [_type(var.aval) for var in jaxpr.invars], [atom(var) for var in jaxpr.outvars]
        digest = hashlib.sha256(_spell((types, equations, results)).encode()).hexdigest()
        return Program(types, equations, results, digest, sum(map(_size, equations)))

    def _operation(self, eqn: Any) -> tuple[str, dict[str, Any]]:
        name, params = eqn.primitive.name, eqn.params
        if name in CALLS:
            return "call", {"body": self.program(params[CALLS[name]])}
        if name in _RANDOM:
            shapes = tuple((var.aval.shape, var.aval.dtype) for var in eqn.invars)
            for var in (*eqn.invars, *eqn.outvars):
                _type(var.aval)  # refuses other kinds of key
            if params.get("num_streams") not in (None, 1):
                raise UnsupportedError("it draws several random streams at once")
            settings = params.get("shape"), params.get("bit_width"), jax.threefry_partitionable.value
            return "call", {"body": self.program(_threefry_jaxpr(name, shapes, *settings))}
        if name == "gather" and params["fill_value"] is not None and is_key(eqn.outvars[0].aval):
            params = params | {"fill_value": int(params["fill_value"]) % 2**32 * (2**32 + 1)}
        if name == "scan":
            if "num_consts" in params:
                consts, carries = params["num_consts"], params["num_carry"]
            else:
                consts, carries, _ = map(len, params["ft_in"].update(range(len(eqn.invars))).unpack())
            unroll, length = params["unroll"], params["length"]
            return name, {
                "body": self.program(params["jaxpr"]),
                "consts": consts,
                "carries": carries,
                "length": length,
                "reverse": params["reverse"],
                "unrolled": unroll is True or unroll == 0 or unroll >= length,
            }
        return name, {key: self._param(value) for key, value in params.items() if key not in _IGNORED}

    def _param(self, value: Any) -> Any:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            return self.program(value)
        return tuple(map(self._param, value)) if type(value) in (tuple, list) else value


def _size(equation: Equation) -> int:
    params = equation.params
    inner = [x for x in (*params.values(), *params.get("branches", ())) if isinstance(x, Program)]
    copies = params["length"] if params.get("unrolled") else 1
    return copies * sum(x.size for x in inner) if inner else sum(math.prod(x.shape) for x in equation.types)


def _needed(jaxpr: Any) -> list[Any]:
    needed = {var for var in jaxpr.outvars if not isinstance(var, core.Literal)}
    kept = []
    for eqn in reversed(jaxpr.eqns):
        if not needed.isdisjoint(eqn.outvars):
            kept.append(eqn)
            needed.update(var for var in eqn.invars if not isinstance(var, core.Literal))
    return kept[::-1]


@functools.cache
def _dtype(dtype: Any) -> np.dtype:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        if str(dtype) != "key<fry>":
            raise UnsupportedError(f"its random keys are {dtype}, not threefry")
        return U64
    if not isinstance(dtype, np.dtype) or not (dtype.kind in "biu" or dtype.name in ("float32", "float64")):
        raise UnsupportedError(f"it computes in {dtype}")
    return dtype


def _type(aval: Any) -> Type:
    return Type(tuple(aval.shape), _dtype(aval.dtype))


def _constant(value: Any, aval: Any) -> np.ndarray:
    shape, dtype = _type(aval)
    if is_key(aval):
        with jax.ensure_compile_time_eval():
            return np.ascontiguousarray(jax.random.key_data(value)).view(U64).reshape(shape)
    return np.asarray(value).astype(dtype)


def _spell(value: Any) -> str:
    """Like `repr`, but with every byte of an array."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype.str}{value.shape}{value.tobytes().hex()}"
    if isinstance(value, dict):
        return _spell(sorted(value.items()))
    if isinstance(value, Sequence) and not isinstance(value, str | Program | Type):
        return f"({','.join(map(_spell, value))})"
    return repr(value)


_RANDOM = frozenset({"random_bits", "random_split", "random_fold_in", "random_seed"})


@functools.lru_cache(maxsize=256)
def _threefry_jaxpr(name: str, inputs: Any, shape: Any, bit_width: Any, partitionable: bool) -> Any:
    """JAX's own definition of a key operation, in terms of the hash. `partitionable` only keys the cache."""
    impl = jax.extend.random.threefry_prng_impl
    words, wrap = jax.random.key_data, functools.partial(jax.random.wrap_key_data, impl="threefry2x32")
    functions: dict[str, Callable[..., Any]] = {
        "random_bits": lambda key: impl.random_bits(words(key), bit_width, shape),
        "random_split": lambda key: wrap(impl.split(words(key), shape)),
        "random_fold_in": lambda key, data: wrap(impl.fold_in(words(key), data)),
        "random_seed": lambda seed: wrap(impl.seed(seed)),
    }
    batch = np.broadcast_shapes(*(shape for shape, _ in inputs))
    function = functions[name]
    for _ in batch:
        function = jax.vmap(function)
    examples = [jax.ShapeDtypeStruct(*spec) for spec in inputs]
    return jax.make_jaxpr(lambda *args: function(*(jnp.broadcast_to(x, batch) for x in args)))(*examples)
