"""An expression and its derivatives as programs for the kernels' interpreter."""

from collections import Counter
from typing import NamedTuple

from .._kernels.pointwise.formula import PointwiseFormula
from .._kernels.pointwise.interpreter import FIRST_TERM_ROW, FIRST_WORK_ROW, Operation, interpreted
from .derivatives import differentiate
from .graph import Expression, Graph, T, X
from .passes import Pass, find_passes

# The terms, and those of each kind of Mode, as _kernels/pointwise/formula.pxd numbers them.
_LOSS, _DX, _DT, _DXX, _DXT, _DTT = 0, 1, 2, 4, 5, 7
_WANTED = (_LOSS,), (_LOSS, _DX), (_LOSS, _DX, _DT), (_DX, _DXX), (_DX, _DT, _DXX, _DXT, _DTT)


class Instruction(NamedTuple):
    operation: Operation
    result: int  # a row
    operands: tuple[int, ...]  # rows
    scale: float
    shift: float


def compile_expression(expression: Expression) -> PointwiseFormula:
    graph = Graph(expression.steps)
    terms = {_LOSS: expression.result}
    for term, of, variable in (
        (_DX, _LOSS, X),
        (_DT, _LOSS, T),
        (_DXX, _DX, X),
        (_DXT, _DX, T),
        (_DTT, _DT, T),
    ):
        terms[term] = differentiate(graph, terms[of], variable)
    indices = graph.needed_for(terms.values())
    constants = [index for index in indices if graph.value_of(index) is not None]
    given = {X: 0, T: 1} | {index: -1 - k for k, index in enumerate(constants)}
    programs = [_program(graph, {term: terms[term] for term in each}, given) for each in _WANTED]
    return interpreted(list(programs), [graph.steps[index].constant for index in constants])


def _program(graph: Graph, terms: dict[int, int], given: dict[int, int]) -> list[Instruction]:
    """`given` has the rows of x, t and the constants. Any other value takes a work row until its
    last use, so that the rows are few and stay in cache."""
    passes = find_passes(graph, terms.values())
    rows = given | _term_rows(passes, terms, len(graph.steps))
    kept = set(rows)
    last_use = {operand: index for index, each in passes.items() for operand in each.operands}
    free = list(reversed(range(FIRST_WORK_ROW, FIRST_WORK_ROW + len(passes))))
    program = []
    for index, (operation, operands, scale, shift) in passes.items():
        # Taken before the operands' rows are freed: a loop in place might not vectorise.
        rows[index] = rows[index] if index in kept else free.pop()
        read = tuple(rows[operand] for operand in operands)
        program.append(Instruction(Operation[operation.upper()], rows[index], read, scale, shift))
        free += [rows[each] for each in sorted(set(operands) - kept) if last_use[each] == index]
    return program


def _term_rows(passes: dict[int, Pass], terms: dict[int, int], unused: int) -> dict[int, int]:
    """The row of each pass that writes a term. A term without a pass of its own gets one that
    copies it, at an index from `unused` on."""
    uses = Counter([*terms.values(), *(read for each in passes.values() for read in each.operands)])
    rows: dict[int, int] = {}
    for term, index in terms.items():
        own = passes.get(index)
        if not own or index in rows or (term == _DX and not _takes_factor(own, uses[index])):
            passes[unused + term] = Pass("copy", (index,))
            index = unused + term
        rows[index] = FIRST_TERM_ROW + term
    return rows


def _takes_factor(gradient: Pass, uses: int) -> bool:
    """Whether the interpreter may multiply this pass's scale by the gradient's factor. In float32
    that factor is between 1e-30 and 1e30, and their product must stay a normal number."""
    return uses == 1 and not gradient.shift and 1e-7 < abs(gradient.scale) < 1e7
