"""A matrix product in which each entry is one chain of multiply-adds, whichever thread works it out.

The result is cut into tiles that fit the registers. To `runtime.ll`, a row of tiles is a world of one lane.
"""

import jax
import numpy as np

from jars.kernels import cache, llvm
from jars.kernels.cpu import backend, runtime
from jars.kernels.cpu.target import Target

_ROWS = 6

# A tile's sums stay in registers from the first term to the last.
_TILE = """
define internal void @tile.{rows}.{columns}(ptr %left, ptr %right, ptr %result) {{
entry:
  br label %term
term:
  %k = phi i64 [0, %entry], [%k.next, %term]
{phis}
  %factors.at = getelementptr [{n} x float], ptr %right, i64 %k
  %factors = load {vector}, ptr %factors.at, align 4
  %weights.at = getelementptr [{k_stride} x float], ptr %left, i64 %k
{terms}
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, {k}
  br i1 %more, label %term, label %store
store:
{stores}
  ret void
}}
"""
_PHI = "  %sum.{i} = phi {vector} [zeroinitializer, %entry], [%next.{i}, %term]"
_TERM = """  %at.{i} = getelementptr [{row_stride} x float], ptr %weights.at, i64 {i}
  %weight.{i} = load <1 x float>, ptr %at.{i}, align 4
  %spread.{i} = shufflevector <1 x float> %weight.{i}, <1 x float> poison, <{lanes} x i32> zeroinitializer
  %product.{i} = fmul contract {vector} %spread.{i}, %factors
  %next.{i} = fadd contract {vector} %sum.{i}, %product.{i}"""
_STORE = """  %to.{i} = getelementptr [{n} x float], ptr %result, i64 {i}
  store {vector} %next.{i}, ptr %to.{i}, align 4"""

_WORLD = """
define internal void @move_in(ptr %job, ptr %frame, i64 %lane, i64 %world, i1 %first) {{
  %matrix = udiv i64 %world, {bands}
  %band = urem i64 %world, {bands}
  %row = mul i64 %band, {rows}
  %lefts = call ptr @buffer(ptr %job, i64 0)
  %rights = call ptr @buffer(ptr %job, i64 1)
  %results = call ptr @buffer(ptr %job, i64 2)
  %whole = getelementptr [{m} x [{k} x float]], ptr %lefts, i64 %matrix
  %left = getelementptr [{row_stride} x float], ptr %whole, i64 %row
  %right = getelementptr [{k} x [{n} x float]], ptr %rights, i64 %matrix
  %result = getelementptr [{m} x [{n} x float]], ptr %results, i64 %matrix, i64 %row
  %is.last = icmp eq i64 %band, {last_band}
  br i1 %is.last, label %last, label %full
full:
{full}
  ret void
last:
{last}
  ret void
}}
define internal ptr @buffer(ptr %job, i64 %slot) {{
  %at = getelementptr %Job, ptr %job, i32 0, i32 5, i64 %slot, i32 0
  %data = load ptr, ptr %at
  ret ptr %data
}}
define internal i32 @program(ptr %frame, i32 %live, i32 %fresh) {{
  ret i32 0
}}
define internal void @move_out(ptr %job, ptr %frame, i64 %lane, i64 %world, i1 %first) {{
  ret void
}}
"""
_CALL = """  %right.{label}.{start} = getelementptr float, ptr %right, i64 {start}
  %result.{label}.{start} = getelementptr float, ptr %result, i64 {start}
  call void @tile.{rows}.{columns}(ptr %left, ptr %right.{label}.{start}, ptr %result.{label}.{start})"""


def matmul(left: jax.Array, right: jax.Array, is_transposed: bool) -> jax.Array:
    """`left @ right`, or `left.mT @ right`, for two stacks of float32 matrices."""
    (count, k, n), m = right.shape, left.shape[1 + is_transposed]
    problem = backend.supported_host(), m, k, n, is_transposed
    key = cache.key(llvm.version(), runtime.ffi_version(), *problem)
    name = backend.register(f"jars_matmul_{key[:32]}", lambda: [source(*problem)])
    result = jax.ShapeDtypeStruct((count, m, n), np.float32)
    header = backend.header_for(count * -(-m // _ROWS), (False, False))
    return jax.ffi.ffi_call(name, result, vmap_method="sequential")(header, left, right)


def source(target: Target, m: int, k: int, n: int, is_transposed: bool) -> str:
    """The LLVM module for matrices of [m, k], or [k, m] if they are transposed, times those of [k, n]."""
    row_stride, k_stride = (1, m) if is_transposed else (k, 1)
    sizes = {"m": m, "k": k, "n": n, "row_stride": row_stride, "k_stride": k_stride}
    bands = -(-m // _ROWS)
    # LLVM is slow with vectors of other lengths than powers of two, so the last tile may overlap another.
    widest = 1 << min(n, target.width * ((target.registers + 1) // (_ROWS + 1))).bit_length() - 1
    spans = dict.fromkeys(range(0, n - widest + 1, widest), widest)
    if rest := n % widest:
        last = 1 << (rest - 1).bit_length()
        spans[n - last] = last
    heights = {"full": _ROWS, "last": m - _ROWS * (bands - 1)}

    def tile(rows: int, columns: int) -> str:
        words = sizes | {"vector": f"<{columns} x float>", "lanes": columns}
        phis, terms, stores = (
            "\n".join(line.format(i=i, **words) for i in range(rows)) for line in (_PHI, _TERM, _STORE)
        )
        return _TILE.format(rows=rows, columns=columns, phis=phis, terms=terms, stores=stores, **words)

    calls = {
        label: "\n".join(_CALL.format(label=label, rows=rows, start=x, columns=spans[x]) for x in spans)
        for label, rows in heights.items()
    }
    parts = [
        runtime.handler(target, 2, 1, width=1, frame_bytes=0, cost=_ROWS * k * -(-n // target.width) // 8),
        *(
            tile(rows, columns)
            for rows in sorted({*heights.values()})
            for columns in sorted({*spans.values()})
        ),
        _WORLD.format(bands=bands, last_band=bands - 1, rows=_ROWS, **calls, **sizes),
    ]
    return "\n".join(parts)
