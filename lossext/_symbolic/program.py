"""An expression and its derivatives as programs for the kernels' interpreter."""

from collections import Counter
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

from .._kernels.pointwise.formula import PointwiseFormula
from .._kernels.pointwise.interpreter import FIRST_TERM_ROW, Interpreted, Operation
from .derivatives import differentiate
from .graph import Expression, Graph
from .passes import Pass, find_passes
from .special import expand

_FIRST_GRADIENT = 1  # among the terms


class Instruction(NamedTuple):
    operation: Operation
    result: int  # a row
    operands: tuple[int, ...]  # rows
    scale: float
    shift: float
    arrays: int  # has a bit for each array that the result depends on


class Program(NamedTuple):
    instructions: list[Instruction]
    constants: list[float]  # of rows -1, -2 and so on


def compile_expression(expression: Expression) -> PointwiseFormula:
    return Interpreted(len(expression.names), partial(write_program, expression))


def write_program(expression: Expression, wanted: int) -> Program:
    """`wanted` has a bit for each term, as _kernels/pointwise/formula.pxd numbers them."""
    graph = Graph(expression.steps)
    every_term = [
        arrays
        for order in range(3)
        for arrays in combinations_with_replacement(range(graph.arrays), order)
    ]
    terms = {term: expression.result for term in range(len(every_term)) if wanted >> term & 1}
    for term in terms:
        for array in every_term[term]:
            terms[term] = differentiate(graph, terms[term], array)
    graph, results = expand(graph, list(terms.values()))
    constants = [index for index in graph.needed_for(results) if graph.value_of(index) is not None]
    given = {index: index for index in range(graph.arrays)}
    given |= {index: -1 - k for k, index in enumerate(constants)}
    return Program(
        _instructions(
            graph, dict(zip(terms, results, strict=True)), given, FIRST_TERM_ROW + len(every_term)
        ),
        [graph.steps[index].constant for index in constants],
    )


def _instructions(
    graph: Graph, terms: dict[int, int], given: dict[int, int], first_free: int
) -> list[Instruction]:
    """`given` has the rows of the arrays and the constants. Any other value takes a free row until
    its last use, so that the rows are few and stay in cache."""
    passes = find_passes(graph, terms.values())
    rows = given | _term_rows(passes, terms, len(graph.steps))
    kept = set(rows)
    last_use = {operand: index for index, each in passes.items() for operand in each.operands}
    free = list(reversed(range(first_free, first_free + len(passes))))
    arrays = Counter({index: 1 << index for index in range(graph.arrays)})
    program = []
    for index, (operation, operands, scale, shift) in passes.items():
        # Taken before the operands' rows are freed: a loop in place might not vectorise.
        rows[index] = rows[index] if index in kept else free.pop()
        read = tuple(rows[operand] for operand in operands)
        for operand in operands:
            arrays[index] |= arrays[operand]
        code = Operation[operation.upper()]
        program.append(Instruction(code, rows[index], read, scale, shift, arrays[index]))
        free += [rows[each] for each in sorted(set(operands) - kept) if last_use[each] == index]
    return program


def _term_rows(passes: dict[int, Pass], terms: dict[int, int], unused: int) -> dict[int, int]:
    """The row of each pass that writes a term. A term without a pass of its own gets one that
    copies it, at an index from `unused` on."""
    uses = Counter([*terms.values(), *(read for each in passes.values() for read in each.operands)])
    rows: dict[int, int] = {}
    for term, index in terms.items():
        own = passes.get(index)
        if (
            not own
            or index in rows
            or (term == _FIRST_GRADIENT and not _takes_factor(own, uses[index]))
        ):
            passes[unused + term] = Pass("copy", (index,))
            index = unused + term
        rows[index] = FIRST_TERM_ROW + term
    return rows


def _takes_factor(gradient: Pass, uses: int) -> bool:
    """Whether the interpreter may multiply this pass's scale by the gradient's factor. In float32
    that factor is between 1e-30 and 1e30, and their product must stay a normal number."""
    return uses == 1 and not gradient.shift and 1e-7 < abs(gradient.scale) < 1e7
