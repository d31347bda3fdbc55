"""Interprets a program over arrays of scalar nodes, which yields its scalar IR.

Arrays vanish on the way: a slice or a transpose only rearranges nodes. Calls are inlined, and loops and
branches become regions.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jars._base import buffers
from jars.kernels.graph import Graph
from jars.kernels.ir import BOOL, I32, U8, Function, Node, Region, Scope, UnsupportedError, Variable
from jars.kernels.jaxprs import Atom, Equation, Program
from jars.kernels.scalar import arrays, indexing, memory, products
from jars.kernels.scalar.arrays import Array
from jars.kernels.scalar.primitives import IDENTITIES, RULES
from jars.kernels.scalar.pruning import prune

# Past this many elements, a constant becomes nodes only when something needs all of it.
_LARGE = 2048
# A loop whose body has a greater `size` is built once, as if all its carries changed.
_TOO_LONG_TO_RETRY = 80_000


def scalarize(program: Program, platform: str) -> Function:
    """The scalar IR of a program. `platform` is "cpu" or "cuda", and decides very few operations."""
    matrices = {number for number, operand in enumerate(program.types) if products.is_large(operand)}
    program = prune(program)
    while True:
        try:
            return _scalarize(program, Graph(platform), matrices)
        except products.MustUnrollError as error:
            matrices.remove(error.args[0])


def _scalarize(program: Program, graph: Graph, matrices: set[int]) -> Function:
    operands: list[list[Node]] = []
    inputs: list[Any] = []
    for number, (shape, dtype) in enumerate(program.types):
        if number in matrices:
            operands.append([graph.node("operand", dtype, (), (number, shape[0] * shape[1]))])
            inputs.append(products.Matrix(operands[-1][0], shape, (shape[1], 1)))
            continue
        arrays.check_size(shape)
        stored = U8 if dtype == BOOL else dtype
        operands.append([graph.node("input", stored, (), (number, i)) for i in range(int(np.prod(shape)))])
        inputs.append(arrays.build((node.to(dtype) for node in operands[-1]), shape))
    outputs = map(memory.unrolled, _Interpreter(graph).run(program, inputs))
    results = [[node.to(U8) if node.dtype == BOOL else node for node in output.flat] for output in outputs]
    return Function(graph.root, operands, results)


class _Interpreter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._constants: dict[tuple[int, bool], Any] = {}
        # The equations being run, outermost first; and for each loop, the carries known to change.
        self._path: tuple[int, ...] = ()
        self._changing: dict[tuple[int, ...], set[int]] = {}
        self._control: dict[str, Callable[..., Any]] = {
            "call": lambda equation, *operands, body: self.run(body, operands),
            "lanes": self._map,
            "cond": self._cond,
            "while": self._while,
            "scan": self._scan,
            "scatter": self._scatter,
        }

    def run(self, program: Program, inputs: Sequence[Array]) -> list[Array]:
        values, path, was_real = dict(enumerate(inputs)), self._path, self.graph.is_real

        def value(atom: Atom) -> Array:
            if isinstance(atom, int):
                return values[atom]
            if (key := (id(atom), self.graph.is_real)) not in self._constants:
                self._constants[key] = self._constant(atom)
            return self._constants[key]

        for equation in program.equations:
            self.graph.is_real = was_real or equation.is_real
            operands = list(map(value, equation.inputs))
            if equation.is_real and not was_real:
                operands = [arrays.each(_unsigned, x) if isinstance(x, np.ndarray) else x for x in operands]
            if (results := self._in_memory(equation, operands)) is not None:
                pass
            elif equation.name in RULES:
                for out in equation.types:
                    arrays.check_size(out.shape)
                results = RULES[equation.name](
                    self.graph, *map(memory.unrolled, operands), out=equation.types[0], **equation.params
                )
            elif equation.name in self._control:
                # Only these make new arrays. The others pass some on, which may be buffers of any length.
                made = {"scan": equation.params.get("carries"), "lanes": 0}.get(equation.name)
                for out in equation.types[made:] if made is not None else ():
                    arrays.check_size(out.shape)
                self._path = (*path, id(equation))
                results = self._control[equation.name](equation, *operands, **equation.params)
            else:
                raise UnsupportedError(f"it uses the primitive {equation.name}")
            results = results if isinstance(results, list) else [results]
            results = [arrays.wrap(x) if isinstance(x, Node) else x for x in results]
            values.update(zip(equation.outputs, results, strict=True))
        self._path, self.graph.is_real = path, was_real
        return [value(atom) for atom in program.outputs]

    def _constant(self, values: np.ndarray) -> Any:
        return (memory.Constant if values.size > _LARGE else arrays.constant)(self.graph, values)

    def _in_memory(self, equation: Equation, operands: list[Any]) -> Any:
        """The result of an equation that leaves its array in memory. None for any other."""
        mark = equation.params["name"] if equation.name == "name" else None
        if mark in (buffers.BLANK, buffers.HINTS):
            return memory.Blank(mark == buffers.HINTS)
        if mark == buffers.FIRST:
            return arrays.each(self.graph.least, operands[0])
        if operands and isinstance(blank := operands[0], memory.Blank):
            shape, dtype = equation.types[0]
            return np.empty(shape, object) if 0 in shape else blank.buffer(self.graph, shape, dtype)
        if matrices := [x for x in operands if isinstance(x, products.Matrix)]:
            if equation.name == "transpose":
                return matrices[0].transposed(equation.params["permutation"])
            if equation.name == "dot_general" and len(matrices) == 1:
                pair = (x if x is matrices[0] else memory.unrolled(x) for x in operands)
                return products.dot(self.graph, *pair, out=equation.types[0], **equation.params)
            return operands if equation.name in IDENTITIES else None
        if operands and isinstance(constant := operands[0], memory.Constant):
            if equation.name in ("dynamic_slice", "gather"):
                indices = map(memory.unrolled, operands[1:])
                return RULES[equation.name](
                    self.graph, constant, *indices, out=equation.types[0], **equation.params
                )
            if equation.name in ("slice", "reshape", "squeeze", "transpose"):
                rule = RULES[equation.name]
                return self._constant(
                    rule(self.graph, constant.values, out=equation.types[0], **equation.params)
                )
            if equation.name == "convert_element_type" and equation.types[0].dtype.kind == "f":
                return memory.Constant(self.graph, constant.values.astype(equation.types[0].dtype))
            return operands if equation.name in IDENTITIES else None
        if not operands or not isinstance(buffer := operands[0], memory.Buffer):
            return None
        if equation.name == "dynamic_slice" and buffer.holds_rows(equation.params["slice_sizes"]):
            return buffer.read(operands[1].item())
        if equation.name == "dynamic_update_slice" and buffer.holds_rows(operands[1].shape):
            return buffer.write(operands[2].item(), memory.unrolled(operands[1]))
        return operands if equation.name in IDENTITIES else None

    def _map(
        self, equation: Equation, *operands: Array, jaxpr: Program, batched: Any, **_: Any
    ) -> list[Array]:
        """A lane function within a lane function is plain code."""
        if not any(batched):
            return self.run(jaxpr, operands)
        operands = tuple(map(memory.unrolled, operands))
        rows = [
            self.run(jaxpr, [x[i, ...] if mapped else x for x, mapped in zip(operands, batched, strict=True)])
            for i in range(len(operands[batched.index(True)]))
        ]
        return _stacked(rows, equation.types)

    def _scatter(
        self, equation: Equation, *operands: Array, update_jaxpr: Program | None, **params: Any
    ) -> Array:
        def combine(old: Node, new: Node) -> Node:
            if update_jaxpr is None:
                return new
            return self.run(update_jaxpr, [arrays.wrap(old), arrays.wrap(new)])[0].item()

        if params["update_consts"]:
            raise UnsupportedError("it scatters with a function that captures arrays")
        return indexing.scatter(combine, self.graph, *map(memory.unrolled, operands), **params)

    def _cond(
        self, equation: Equation, index: Array, *operands: Array, branches: Any, **_: Any
    ) -> list[Array]:
        predicates = [index.item().equals(number) for number in range(len(branches) - 1)]
        predicates.append(~functools.reduce(operator.or_, predicates, self.graph.const(False, BOOL)))
        arms, outputs = [], []
        for predicate, branch in zip(predicates, branches, strict=True):
            if predicate.number is True:
                return self.run(branch, operands)
            if predicate.number is None:
                with self.graph.body(predicate) as body:
                    given = functools.partial(_given, predicate)
                    known = [arrays.each(given, x) if isinstance(x, np.ndarray) else x for x in operands]
                    outputs.append(self.run(branch, known))
                memory.check_same(outputs[0], outputs[-1])
                arms.append((Region(body, predicate), arrays.flatten(memory.tokens(outputs[-1]))))

        # One arm needs no test of its own if it computes nothing: its values are the defaults.
        arms.sort(key=lambda arm: any(value.scope is arm[0].body for value in arm[1]))
        columns = list(zip(*(values for _, values in arms), strict=True))
        merged = {
            column: self._merge([region for region, _ in arms], column) for column in dict.fromkeys(columns)
        }
        results = arrays.unflatten((merged[column] for column in columns), memory.tokens(outputs[0]))
        return memory.restored(results, outputs[0])

    def _merge(self, regions: list[Region], values: tuple[Node, ...]) -> Node:
        """One result of a `cond`: each arm overwrites it where that arm is taken."""
        result = None if values[0].scope is regions[0].body else values[0]
        for region, value in zip(regions, values, strict=True):
            if value is not result:
                result = self.graph.final(Variable(value.dtype, region.body, result), region, value)
        assert result is not None
        return result

    def _while(
        self,
        equation: Equation,
        *operands: Array,
        cond_jaxpr: Program,
        body_jaxpr: Program,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> list[Array]:
        count = cond_nconsts + body_nconsts
        test_consts, consts, start = operands[:cond_nconsts], operands[cond_nconsts:count], operands[count:]

        def wanted(carries: Sequence[Array]) -> Array:
            return memory.unrolled(self.run(cond_jaxpr, [*test_consts, *carries])[0])

        def any_wanted(carries: Sequence[Array]) -> Node:
            return functools.reduce(operator.or_, wanted(carries).flat, self.graph.const(False, BOOL))

        first = any_wanted(start)
        if first.number is False:
            return list(start)

        def trip(body: Scope, before: list[Array]) -> tuple[list[Array], Any]:
            body.condition = running = Variable(BOOL, body, first)
            # Worlds that are still in the loop have made as many trips, so one counter serves them all.
            shared = {i: Variable(start[i].item().dtype, body, start[i].item()) for i in counters}
            for counter in shared.values():
                counter.uniform = True
            before = [arrays.wrap(shared[i]) if i in shared else x for i, x in enumerate(before)]
            after = self.run(body_jaxpr, [*consts, *before])
            # A `vmap` inside the function leaves a test for each row, and rows that fail it stand still.
            if (rows := wanted(before)).ndim:
                after = [
                    arrays.each(Node.choose, rows.T, memory.unrolled(x).T, old.T).T if old.size else old
                    for x, old in zip(after, before, strict=True)
                ]
            moved = [(counter, after[i].item()) for i, counter in shared.items()]
            return after, [(running, running & any_wanted(after)), *moved]

        # Lanes take new worlds in the middle of an outermost loop, unless it has a buffer.
        in_step = self.graph.scope.parent is not None or any(isinstance(x, memory.Buffer) for x in operands)
        counters = [
            i
            for i in _counters(body_jaxpr, body_nconsts)
            if in_step and start[i].item().uniform and not wanted(start).ndim
        ]
        body, updates, finish = self._loop(body_jaxpr, start, trip)
        region = Region(body, updates[0][0], in_step=in_step)
        for variable, update in updates:
            self.graph.final(variable, region, update)
        return finish(region)

    def _scan(
        self,
        equation: Equation,
        *operands: Array,
        body: Program,
        consts: int,
        carries: int,
        length: int,
        reverse: bool,
        unrolled: bool,
    ) -> list[Array]:
        graph, step = self.graph, -1 if reverse else 1
        shared, start = operands[:consts], list(operands[consts : consts + carries])
        xs = [memory.unrolled(x)[::step] for x in operands[consts + carries :]]
        if unrolled:
            rows = []
            for i in range(length):
                outputs = self.run(body, [*shared, *start, *(x[i, ...] for x in xs)])
                start = outputs[:carries]
                rows.append(outputs[carries:])
            return start + _stacked(rows[::step], equation.types[carries:])

        tables = [graph.table(column) for x in xs for column in x.reshape(length, -1).T.tolist()]

        def trip(scope: Scope, now: list[Array]) -> tuple[list[Array], Any]:
            counter = Variable(I32, scope, graph.const(0, I32))
            counter.uniform = True
            row = arrays.unflatten((take(counter) for take in tables), body.types[consts + carries :])
            outputs = self.run(body, [*shared, *now, *row])
            flat = arrays.flatten(map(memory.unrolled, outputs[carries:]))
            ys = [(y.dtype, y.to(I32) if y.dtype == BOOL else y) for y in flat]
            return outputs[:carries], (counter, counter + 1, counter + 1 < length, ys)

        scope, (counter, count, again, ys), finish = self._loop(body, start, trip)
        running = Variable(BOOL, scope, graph.const(True, BOOL))
        region = Region(scope, running, length, counter)
        graph.final(running, region, again)
        graph.final(counter, region, count)
        stacks = [(dtype, graph.final(Variable(y.dtype, scope, None, length), region, y)) for dtype, y in ys]
        rows = [
            arrays.unflatten(
                (
                    graph.node("take", stack.dtype, (stack, graph.const(i, I32))).to(dtype)
                    for dtype, stack in stacks
                ),
                [np.empty(out.shape[1:], bool) for out in equation.types[carries:]],
            )
            for i in range(length if equation.types[carries:] else 0)
        ]
        return finish(region) + _stacked(rows[::step], equation.types[carries:])

    def _loop(
        self,
        program: Program,
        start: Sequence[Array],
        trip: Callable[[Scope, list[Array]], tuple[list[Array], Any]],
    ) -> tuple[Scope, Any, Callable[[Region], list[Array]]]:
        """Builds a loop's body, on the hope that carries which start constant stay so, until that is true.

        Returns the body, whatever else `trip` returned, and a function that gives the final carries.
        """
        given, start = start, memory.tokens(start)
        initial = arrays.flatten(start)
        # Remembered between visits, or nested loops would multiply their attempts.
        changing = self._changing.setdefault(self._path, set())
        is_long = program.size > _TOO_LONG_TO_RETRY
        changing.update(
            i for i, hopeless in enumerate(itertools.chain(*map(_will_change, start))) if hopeless or is_long
        )
        while True:
            with self.graph.body() as body:
                now = [Variable(x.dtype, body, x) if i in changing else x for i, x in enumerate(initial)]
                carries, extra = trip(body, memory.restored(arrays.unflatten(now, start), given))
            memory.check_same(given, carries)
            updates = arrays.flatten(memory.tokens(carries))
            changed = {
                i for i, update in enumerate(updates) if i not in changing and update is not initial[i]
            }
            if not changed:
                break
            changing |= changed
            self.graph.discard(body)

        def finish(region: Region) -> list[Array]:
            finals = list(initial)
            for i in sorted(changing):
                final = self.graph.final(now[i], region, updates[i])  # type: ignore[arg-type]
                finals[i] = initial[i] if updates[i] is now[i] else final
            return memory.restored(arrays.unflatten(finals, start), given)

        return body, extra, finish


def _counters(body: Program, consts: int) -> list[int]:
    """The carries of a loop that are integers to which each trip adds a constant."""
    sums = {x.outputs[0]: x for x in body.equations if x.name == "add"}
    return [
        carry
        for carry, output in enumerate(body.outputs)
        if isinstance(output, int)
        and (equation := sums.get(output))
        and equation.types[0].shape == ()
        and equation.types[0].dtype.kind == "i"
        and isinstance(equation.inputs[0], int)
        and equation.inputs[0] == consts + carry
        and isinstance(equation.inputs[1], np.ndarray)
    ]


def _will_change(carry: Array) -> list[bool]:
    """A guess that saves attempts: counters, flags and arrays of zeros are there to change."""
    all_zero = all(node.number == 0 for node in carry.flat)
    return [all_zero or node.number is None or node.dtype.kind != "f" for node in carry.flat]


def _unsigned(node: Node) -> Node:
    """Among real numbers there is one zero."""
    return node.like(0) if node.number == 0 else node


def _given(predicate: Node, node: Node) -> Node:
    """What `node` is known to be where `predicate` holds."""
    if node.op == "final":
        variable = node.args[0]
        assert isinstance(variable, Variable)
        if variable.scope.predicate is predicate and variable.update.scope.is_open:
            return variable.update
    return node


def _stacked(rows: list[list[Array]], types: Sequence[Any]) -> list[Array]:
    return [
        arrays.build(arrays.flatten(memory.unrolled(row[column]) for row in rows), out.shape)
        for column, out in enumerate(types)
    ]
