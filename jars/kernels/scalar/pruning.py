"""Drops the work that no result needs, through calls, branches and loops, before it is unrolled.

Signatures stay as they are: a dead value becomes zeros, or an empty array where a loop or a branch would pass
it on. The scheduler would drop the same work, but only after it had been built and had counted towards a
kernel's limit.
"""

from collections.abc import Iterable

import numpy as np

from jars.kernels.jaxprs import Atom, Equation, Program, Type

_Used = tuple[bool, ...]
_NOTHING = np.zeros(0, np.float32)


def prune(program: Program) -> Program:
    """A program with the same results."""
    return _Pruner().program(program, (True,) * len(program.outputs))[0]


def reads(program: Program) -> _Used:
    """Which of its inputs a program's results depend on."""
    return _Pruner().program(program, (True,) * len(program.outputs))[1]


class _Pruner:
    def __init__(self) -> None:
        self._done: dict[tuple[str, _Used], tuple[Program, _Used]] = {}

    def program(self, program: Program, used: _Used) -> tuple[Program, _Used]:
        """The program for these of its outputs, and which of its inputs it then reads."""
        if (program.digest, used) not in self._done:
            self._done[program.digest, used] = self._prune(program, used)
        return self._done[program.digest, used]

    def _prune(self, program: Program, used: _Used) -> tuple[Program, _Used]:
        types: dict[int, Type] = dict(enumerate(program.types))
        for equation in program.equations:
            types.update(zip(equation.outputs, equation.types, strict=True))
        needed: set[int] = set()

        def kept(atoms: list[Atom], used: Iterable[bool]) -> list[Atom]:
            def keep(atom: Atom, is_used: bool) -> Atom:
                if is_used and isinstance(atom, int):
                    needed.add(atom)
                if is_used or not isinstance(atom, int):
                    return atom
                return np.broadcast_to(types[atom].dtype.type(0), types[atom].shape)

            return [keep(*pair) for pair in zip(atoms, used, strict=True)]

        outputs, equations = kept(program.outputs, used), []
        for equation in reversed(program.equations):
            if any(wanted := tuple(output in needed for output in equation.outputs)):
                params, reads = self._equation(equation, wanted)
                inputs = _emptied(kept(equation.inputs, reads), reads, _carries(equation))
                equations.append(equation._replace(inputs=inputs, params=equation.params | params))
        reads = tuple(number in needed for number in range(len(program.types)))
        return program._replace(equations=equations[::-1], outputs=outputs), reads

    def _equation(self, equation: Equation, used: _Used) -> tuple[dict[str, object], _Used]:
        """The parameters that change, and which inputs are read."""
        params = equation.params
        if name := {"call": "body", "lanes": "jaxpr"}.get(equation.name):
            body, reads = self.program(params[name], used)
            return {name: body}, reads
        if equation.name == "cond":
            branches, each = zip(*(self.program(x, used) for x in params["branches"]), strict=True)
            branches = tuple(
                x._replace(outputs=_emptied(x.outputs, used, range(len(used)))) for x in branches
            )
            return {"branches": branches}, (True, *map(any, zip(*each, strict=True)))
        if equation.name == "scan":
            body, reads = self._loop(params["body"], params["consts"], params["carries"], used)
            return {"body": body}, reads
        if equation.name == "while":
            count = params["cond_nconsts"]
            test, tested = self.program(params["cond_jaxpr"], (True,))
            used = tuple(map(any, zip(used, tested[count:], strict=True)))
            body, reads = self._loop(params["body_jaxpr"], params["body_nconsts"], len(used), used)
            return {"cond_jaxpr": test, "body_jaxpr": body}, tested[:count] + reads
        return {}, (True,) * len(equation.inputs)

    def _loop(self, body: Program, consts: int, carries: int, used: _Used) -> tuple[Program, _Used]:
        """A carry is needed if it is used after the loop, or by a carry that is needed."""
        while True:
            pruned, reads = self.program(body, used)
            carried = tuple(map(any, zip(used[:carries], reads[consts : consts + carries], strict=True)))
            if carried == used[:carries]:
                pruned = pruned._replace(outputs=_emptied(pruned.outputs, used, range(carries)))
                return pruned, reads[:consts] + carried + reads[consts + carries :]
            used = carried + used[carries:]


def _carries(equation: Equation) -> range:
    """Which inputs of an equation a loop carries."""
    params = equation.params
    if equation.name == "while":
        return range(params["cond_nconsts"] + params["body_nconsts"], len(equation.inputs))
    return (
        range(params["consts"], params["consts"] + params["carries"]) if equation.name == "scan" else range(0)
    )


def _emptied(atoms: list[Atom], used: _Used, among: range) -> list[Atom]:
    return [_NOTHING if i in among and not used[i] else atom for i, atom in enumerate(atoms)]
