"""The `lanes` primitive: a function of one world, and which of its operands hold a batch of worlds.

It means `jax.vmap` of that function. Batching folds into its one batch axis, derivatives and other
platforms use `vmap` itself, and its lowerings for a CPU and for CUDA compile a kernel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jars._base import variables
from jars.kernels import jaxprs, paths
from jars.kernels.compiler import failing_to, scheduled
from jars.kernels.cpu import backend as cpu
from jars.kernels.cuda import backend as cuda
from jars.kernels.ir import UnsupportedError
from jars.kernels.scalar import pruning
from jars.kernels.schedule import describe

_lanes_p = core.Primitive("lanes")
_lanes_p.multiple_results = True


def lanes(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, strict: bool = False
) -> Callable[..., Any]:
    """Means `jax.vmap(f, in_axes, out_axes)`, and runs as one kernel on a CPU or an NVIDIA GPU.

    Each SIMD lane of a CPU, or each thread of a GPU, runs one call of `f`. A `while_loop` runs until no
    lane needs it, and a `cond` is skipped when no lane takes it. Concrete arrays that `f` captures are
    folded into the code.

    Args:
        f: a function of small arrays.
        in_axes: as for `jax.vmap`.
        out_axes: as for `jax.vmap`.
        strict: where `f` cannot be compiled, raise `UnsupportedError` in place of logging why and
            falling back to `vmap`.

    Example:
        >>> import jax.numpy as jnp
        >>> from jars.kernels import lanes
        >>> lanes(lambda x: x @ x)(jnp.ones((3, 2))).tolist()
        [2.0, 2.0, 2.0]
    """
    if None in jax.tree.leaves(out_axes, is_leaf=lambda axis: axis is None):
        paths.fall_back(UnsupportedError("out_axes leaves a result unmapped"), strict)
        return jax.vmap(f, in_axes, out_axes)
    return jax.vmap(one_lane(f, strict=strict), in_axes, out_axes)


def one_lane(f: Callable[..., Any], *, strict: bool = False) -> Callable[..., Any]:
    """Means `f`, and runs as a kernel: in one lane when called as it is, and in many under `jax.vmap`."""

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            jaxpr, operands, structure = _trace(f, args, kwargs)
        except (TypeError, IndexError):
            jaxpr = None
        if jaxpr is None:
            # Under `vmap` an unmapped argument keeps its value. If that is no help, this raises as it would.
            results = f(*args, **kwargs)
            paths.fall_back(UnsupportedError("it needs an argument's value while it is traced"), strict)
            return results
        if jaxpr.effects:
            paths.fall_back(UnsupportedError("it has side effects"), strict)
            results = core.jaxpr_as_fun(jaxpr)(*operands)
        else:
            results = _lanes_p.bind(*operands, jaxpr=jaxpr, batched=(False,) * len(operands), strict=strict)
        return structure.unflatten(results)

    return call


def show(f: Callable[..., Any], *args: Any) -> str:
    """The scalar program that `f(*args)` compiles to, as text. The arguments are those of one world."""
    return describe(scheduled(jaxprs.read(_trace(f, args, {})[0]), "cpu"))


def reads(f: Callable[..., Any], *args: Any) -> Any:
    """For each array of the arguments, or each shape of one, whether the results of `f` may depend on it."""
    leaves, structure = jax.tree.flatten(args)
    try:
        used = pruning.reads(jaxprs.read(jax.make_jaxpr(f)(*args)))
    except UnsupportedError:
        used = (True,) * len(leaves)
    return jax.tree.unflatten(structure, used)


def _trace(f: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, list[Any], Any]:
    """A jaxpr that captures only concrete values, its operands, and the structure of its results."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    # As under `vmap`, anything but an array reaches `f` as it is.
    is_array = [isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves]

    def flat(*arrays: Any) -> Any:
        args, kwargs = jax.tree.unflatten(structure, _merged(is_array, arrays, leaves))
        return f(*args, **kwargs)

    operands = [leaf for leaf, chosen in zip(leaves, is_array, strict=True) if chosen]
    closed, shapes = jax.make_jaxpr(flat, return_shape=True)(*operands)
    is_traced = [isinstance(const, jax.core.Tracer) for const in closed.consts]
    if not any(is_traced):
        return closed, operands, jax.tree.structure(shapes)

    def opened(captured: list[Any], operands: list[Any]) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, _merged(is_traced, captured, closed.consts), *operands)

    captured = [const for const, traced in zip(closed.consts, is_traced, strict=True) if traced]
    return jax.make_jaxpr(opened)(captured, operands), captured + operands, jax.tree.structure(shapes)


def _merged(replace: Sequence[bool], new: Sequence[Any], old: Sequence[Any]) -> list[Any]:
    remaining = iter(new)
    return [next(remaining) if replaced else value for replaced, value in zip(replace, old, strict=True)]


def _by_vmap(*operands: Any, jaxpr: Any, batched: tuple[bool, ...], strict: bool) -> list[Any]:
    function = functools.partial(jax.core.eval_jaxpr, jaxpr.jaxpr, jaxpr.consts)
    if not any(batched):
        return function(*operands)
    return jax.vmap(function, tuple(0 if mapped else None for mapped in batched))(*operands)


def _batch_shape(operands: Sequence[Any], batched: tuple[bool, ...]) -> tuple[int, ...]:
    return operands[batched.index(True)].shape[:1] if any(batched) else ()


def _abstract_eval(*operands: Any, jaxpr: Any, batched: tuple[bool, ...], strict: bool) -> list[Any]:
    if not any(batched):
        return list(jaxpr.out_avals)
    first = max(
        (x for x, mapped in zip(operands, batched, strict=True) if mapped),
        key=lambda x: bool(_mesh_axes(x, 0)),
    )
    mesh_axes = _mesh_axes(first, 0)

    def mapped(aval: Any) -> Any:
        if mesh_axes and aval.sharding.mesh.empty:
            aval = aval.update(sharding=aval.sharding.update(mesh=first.sharding.mesh))
        return core.unmapped_aval(first.shape[0], 0, aval, mesh_axes)

    return list(map(mapped, jaxpr.out_avals))


def _mesh_axes(aval: Any, axis: int) -> Any:
    """The explicit axes of a mesh over which one axis of an array is sharded, or None."""
    return (*aval.sharding.spec, *[None] * aval.ndim)[axis]


def _batch(operands: Any, axes: Any, *, jaxpr: Any, batched: tuple[bool, ...], strict: bool) -> Any:
    outer = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    operands = [
        x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)
    ]
    is_outer = [axis is not None for axis in axes]
    inner = next(((x.shape[a],) for x, a, b in zip(operands, is_outer, batched, strict=True) if b), ())

    inner_axes = ((x, int(a)) for x, a, b in zip(operands, is_outer, batched, strict=True) if b)
    if any(_mesh_axes(jax.typeof(x), axis) for x, axis in inner_axes):
        paths.fall_back(UnsupportedError("its explicitly sharded batch lies within another"), strict)
        function = functools.partial(_by_vmap, jaxpr=jaxpr, batched=batched, strict=strict)
        results = jax.vmap(function, tuple(0 if mapped else None for mapped in is_outer))(*operands)
        return results, [0] * len(results)

    def folded(x: Any, has_outer: bool, has_inner: bool) -> Any:
        if not inner or not (has_outer or has_inner):
            return x
        world = x.shape[has_outer + has_inner :]
        x = x.reshape((outer if has_outer else 1, inner[0] if has_inner else 1, *world))
        return jnp.broadcast_to(x, (outer, *inner, *world)).reshape((outer * inner[0], *world))

    either = tuple(a or b for a, b in zip(is_outer, batched, strict=True))
    results = _lanes_p.bind(
        *map(folded, operands, is_outer, batched), jaxpr=jaxpr, batched=either, strict=strict
    )
    return [x.reshape((outer, *inner, *x.shape[1:])) for x in results], [0] * len(results)


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    varied = [not isinstance(tangent, ad.Zero) for tangent in tangents]

    def function(*chosen: Any) -> list[Any]:
        return _by_vmap(*_merged(varied, chosen, primals), **params)

    def chosen(values: Any) -> tuple[Any, ...]:
        return tuple(value for value, kept in zip(values, varied, strict=True) if kept)

    # `jax.jvp` writes out the zeros that `vmap` would keep as symbols, and 0 times infinity is NaN.
    arguments, count = [*chosen(primals), *chosen(tangents)], sum(varied)
    closed = jax.make_jaxpr(lambda *x: jax.jvp(function, x[:count], x[count:]))(*arguments)
    reached = set(map(id, closed.jaxpr.invars[count:]))
    for equation in closed.jaxpr.eqns:
        if not reached.isdisjoint(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    outputs, size = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *arguments), len(closed.out_avals) // 2
    pairs = zip(outputs[size:], closed.jaxpr.outvars[size:], strict=True)
    return outputs[:size], [x if id(var) in reached else ad.Zero(jax.typeof(x)) for x, var in pairs]


def _transpose(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    examples = [operand.aval for operand, chosen in zip(operands, linear, strict=True) if chosen]
    transposed = jax.linear_transpose(lambda *x: _by_vmap(*_merged(linear, x, operands), **params), *examples)
    return _merged(linear, transposed(list(map(ad.instantiate_zeros, cotangents))), [None] * len(operands))


def _run(*operands: Any, **params: Any) -> Any:
    # These modes step through the operations one by one.
    if any(getattr(jax.config, f"jax_{mode}") for mode in ("disable_jit", "debug_nans", "debug_infs")):
        return _by_vmap(*operands, **params)
    return jax.jit(functools.partial(_lanes_p.bind, **params))(*operands)


def _expand(*operands: Any, jaxpr: Any, **params: Any) -> Any:
    """Newer JAX keeps some functions, such as `searchsorted`, as single primitives until it asks for this."""
    expanded = jax.jit(core.jaxpr_as_fun(jaxpr)).trace(*jaxpr.in_avals).lojax.jaxpr
    return _lanes_p.bind(*operands, jaxpr=expanded, **params)


def _lower_by_vmap(context: Any, *operands: Any, **params: Any) -> Any:
    return mlir.lower_fun(functools.partial(_by_vmap, **params), multiple_results=True)(context, *operands)


def _lower(backend: ModuleType, context: Any, *operands: Any, **params: Any) -> Any:
    size = math.prod(_batch_shape(context.avals_in, params["batched"]))
    is_symbolic = any(map(jax.export.is_symbolic_dim, _batch_shape(context.avals_in, params["batched"])))
    if is_symbolic or not any(aval.size for aval in context.avals_out) or not variables.uses_lanes():
        return _lower_by_vmap(context, *operands, **params)
    with paths.recorded() as record:
        try:
            with failing_to("compile"):
                program = jaxprs.read(params["jaxpr"])
            results = backend.lower(context, operands, program, params["batched"], size)
        except UnsupportedError as error:
            paths.fall_back(error, params["strict"])
        else:
            record.kernels.add(backend.NAME)
            return results
        return _lower_by_vmap(context, *operands, **params)


def _lower_for_cuda(context: Any, *operands: Any, **params: Any) -> Any:
    # An export must run on any later XLA, which promises nothing of the call that launches a kernel.
    if context.module_context.lowering_parameters.for_export:
        return _lower_by_vmap(context, *operands, **params)
    return _lower(cuda, context, *operands, **params)


_lanes_p.def_impl(_run)
_lanes_p.to_lojax = _expand  # type: ignore[attr-defined, method-assign]
_lanes_p.def_abstract_eval(_abstract_eval)
batching.primitive_batchers[_lanes_p] = _batch
ad.primitive_jvps[_lanes_p] = _jvp
ad.primitive_transposes[_lanes_p] = _transpose
mlir.register_lowering(_lanes_p, _lower_by_vmap)
mlir.register_lowering(_lanes_p, functools.partial(_lower, cpu), platform="cpu")
mlir.register_lowering(_lanes_p, _lower_for_cuda, platform="cuda")
