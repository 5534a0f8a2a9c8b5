"""An expression and its derivatives as programs for the kernels' interpreter."""

from typing import NamedTuple

from .._kernels.pointwise.formula import PointwiseFormula
from .._kernels.pointwise.interpreter import Operation, interpreted
from .derivatives import differentiate
from .graph import Expression, Graph, T, X

# The terms, and those of each kind of Wanted, as _kernels/pointwise/formula.pxd numbers them.
_LOSS, _DX, _DT, _DXX, _DXT, _DTT = 0, 1, 2, 4, 5, 7
_WANTED = (_LOSS,), (_LOSS, _DX), (_LOSS, _DX, _DT), (_DX, _DXX), (_DX, _DT, _DXX, _DXT, _DTT)


class Instruction(NamedTuple):
    operation: Operation
    result: int  # a row
    operands: tuple[int, ...]  # rows
    constant: float = 0.0


def compile_expression(expression: Expression) -> PointwiseFormula:
    graph = Graph(expression.steps)
    terms = {_LOSS: expression.result}
    for term, of, by in (
        (_DX, _LOSS, X),
        (_DT, _LOSS, T),
        (_DXX, _DX, X),
        (_DXT, _DX, T),
        (_DTT, _DT, T),
    ):
        terms[term] = differentiate(graph, terms[of], by)
    programs = [_program(graph, {term: terms[term] for term in each}) for each in _WANTED]
    rows = 1 + max(max(T, each.result, *each.operands) for program in programs for each in program)
    return interpreted(list(programs), rows)


def _program(graph: Graph, terms: dict[int, int]) -> list[Instruction]:
    """Each value takes a row until its last use, so that the rows are few and stay in cache."""
    places = graph.needed_for(terms.values())
    last_use = {operand: place for place in places for operand in graph.steps[place].operands}
    kept = {X, T, *terms.values()}
    rows, row_count = {X: X, T: T}, 2
    free: list[int] = []
    program = []
    for place in places[2:]:
        operation, operands, constant = graph.steps[place]
        if not free:
            free.append(row_count)
            row_count += 1
        # Taken before the operands' rows are freed: a loop in place might not vectorise.
        rows[place] = free.pop()
        read = tuple(rows[operand] for operand in operands)
        program.append(Instruction(Operation[operation.upper()], rows[place], read, constant))
        free += [rows[each] for each in sorted(set(operands) - kept) if last_use[each] == place]
    outputs = [Instruction(Operation.OUTPUT, term, (rows[place],)) for term, place in terms.items()]
    return program + outputs
