"""Runs one function in float64 within a float32 program.

JAX's 64-bit mode must be on whenever such a function is traced again, as `vmap`, derivatives and lowering
all do. So it sits in a primitive whose rules turn the mode on.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jars._base.types import PyTree

_wide_p = core.Primitive("in_float64")
_wide_p.multiple_results = True


def in_float64(f: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`f` with its float32 arguments widened, and its results rounded back."""

    def cast(tree: PyTree, old: Any, new: Any) -> PyTree:
        return jax.tree.map(lambda x: x.astype(new) if x.dtype == old else x, tree)

    def widened(*arguments: PyTree) -> PyTree:
        return cast(f(*cast(arguments, jnp.float32, jnp.float64)), jnp.float64, jnp.float32)

    return lambda *arguments: _call(widened, *jax.tree.map(jnp.asarray, arguments))


def narrowed(constant: Any) -> Any:
    """A NumPy array of indices as int32. Anything else stays as it is.

    JAX remembers the type that it gave a 64-bit array, even once its mode has changed. So an array that
    outlives a trace, and that `in_float64` may read too, must have 32 bits.
    """
    is_wide = isinstance(constant, np.ndarray) and constant.dtype == np.int64
    return constant.astype(np.int32) if is_wide else constant


def _call(f: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        closed, shapes = jax.make_jaxpr(f, return_shape=True)(*arguments)
        captured = {i: x for i, x in enumerate(closed.consts) if isinstance(x, jax.core.Tracer)}

        def opened(captured: dict[int, Any], *leaves: Any) -> Any:
            return jax.core.eval_jaxpr(
                closed.jaxpr, [captured.get(i, x) for i, x in enumerate(consts)], *leaves
            )

        consts, operands = closed.consts, (captured, *jax.tree.leaves(arguments))
        jaxpr = jax.make_jaxpr(opened)(*operands) if captured else closed
    return jax.tree.unflatten(
        jax.tree.structure(shapes), _wide_p.bind(*jax.tree.leaves(operands), jaxpr=jaxpr)
    )


def _batch(operands: Any, axes: Any, *, jaxpr: Any) -> Any:
    results = _call(jax.vmap(core.jaxpr_as_fun(jaxpr), tuple(axes)), *operands)
    return results, [0] * len(results)


def _jvp(primals: Any, tangents: Any, *, jaxpr: Any) -> Any:
    varied = {i: tangent for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)}

    def changes(primals: list[Any], varied: dict[int, Any]) -> Any:
        def function(chosen: dict[int, Any]) -> Any:
            return core.jaxpr_as_fun(jaxpr)(*(chosen.get(i, x) for i, x in enumerate(primals)))

        return jax.jvp(function, ({i: primals[i] for i in varied},), (varied,))[1]

    # Apart, so that the results stay unbatched where only the tangents are batched, as in `jacfwd`.
    return _wide_p.bind(*primals, jaxpr=jaxpr), _call(changes, list(primals), varied)


def _transpose(cotangents: Any, *operands: Any, jaxpr: Any) -> Any:
    linear = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
    real = {
        i: ad.instantiate_zeros(x) for i, x in enumerate(cotangents) if jaxpr.out_avals[i].dtype.kind == "f"
    }

    def pulled_back(known: dict[int, Any], cotangents: dict[int, Any]) -> Any:
        def function(chosen: dict[int, Any]) -> Any:
            results = core.jaxpr_as_fun(jaxpr)(*(x for _, x in sorted((known | chosen).items())))
            return {i: results[i] for i in cotangents}

        return jax.vjp(function, {i: jnp.zeros(x.shape, x.dtype) for i, x in linear.items()})[1](cotangents)[
            0
        ]

    results = _call(pulled_back, {i: x for i, x in enumerate(operands) if i not in linear}, real)
    return [results.get(i) for i in range(len(operands))]


def _lower(context: Any, *operands: Any, jaxpr: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(core.jaxpr_as_fun(jaxpr), multiple_results=True)(context, *operands)


def _run(*operands: Any, jaxpr: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_wide_p.bind, jaxpr=jaxpr))(*operands)


_wide_p.def_impl(_run)
_wide_p.def_abstract_eval(lambda *operands, jaxpr: jaxpr.out_avals)
batching.primitive_batchers[_wide_p] = _batch
ad.primitive_jvps[_wide_p] = _jvp
ad.primitive_transposes[_wide_p] = _transpose
mlir.register_lowering(_wide_p, _lower)
