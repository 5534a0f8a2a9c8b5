"""Symbolic differentiation, in forward mode.

The derivative of `where` is a `where` of the derivatives, so the branch that is not taken never
reaches the result. The chain rule's products are the operation "chain", in which 0 times infinity
is 0: sqrt(maximum(x, 0)) has derivative 0 for a negative x.
"""

import math

from .graph import Graph, raise_to


def differentiate(graph: Graph, result: int, variable: int) -> int:
    """Add the steps of d result / d variable, and return its index."""
    rules = _Rules(graph)
    derivatives: dict[int, int] = {}
    for index in graph.needed_for([result]):
        of_operands = [derivatives[operand] for operand in graph.steps[index].operands]
        if index == variable:
            derivatives[index] = rules.one
        elif all(derivative == rules.zero for derivative in of_operands):
            derivatives[index] = rules.zero
        else:
            derivatives[index] = rules.derivative(index, *of_operands)
    return derivatives[result]


class _Rules:
    """In each rule y = f(a, b), and da and db are the operands' derivatives."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.apply = graph, graph.apply
        self.zero, self.one = graph.constant(0), graph.constant(1)

    def derivative(self, y: int, *derivatives: int) -> int:
        operation, operands, _ = self.graph.steps[y]
        if operation == "where":
            return self.where(operands[0], *derivatives[1:])
        if len(operands) == 1:
            return self.chain(derivatives[0], self.of_one_operand(operation, y, operands[0]))
        return self.of_two_operands(operation, y, *operands, *derivatives)

    def of_one_operand(self, operation: str, y: int, a: int) -> int:
        """dy/da."""
        apply, constant = self.apply, self.graph.constant
        match operation:
            case "negative":
                return constant(-1)
            case "square":
                return self.multiple(2, a)
            case "sqrt":
                return apply("divide", constant(0.5), y)
            case "absolute":
                return apply("sign", a)
            case "exp" | "expm1":
                return apply("exp", a)
            case "log":
                return self.inverse(a)
            case "log1p":
                return self.inverse(apply("add", self.one, a))
            case "expit":
                return apply("expit_derivative", a)
            case "expit_derivative":  # y (1 - 2 expit(a)), which would cancel near 0
                return self.multiple(-1, self.chain(y, apply("tanh", self.multiple(0.5, a))))
            case "tanh":
                return apply("tanh_derivative", a)
            case "tanh_derivative":
                return self.multiple(-2, self.chain(y, apply("tanh", a)))
            case "gammaln":
                return apply("digamma", a)
            case "digamma":
                return apply("trigamma", a)
            case "erf" | "erfc":  # 2 exp(-a^2) / sqrt(pi), and its negative
                factor = (2 if operation == "erf" else -2) / math.sqrt(math.pi)
                return self.multiple(factor, apply("gaussian", a, self.one))
            case "ndtr":
                return self.multiple(1 / math.sqrt(math.tau), apply("gaussian", a, constant(0.5)))
            case "log_ndtr":  # the density over ndtr
                return apply("inverse_mills", a)
            case "inverse_mills":
                return apply("inverse_mills_derivative", a)
        return self.zero  # of sign

    def of_two_operands(self, operation: str, y: int, a: int, b: int, da: int, db: int) -> int:
        apply, add, chain = self.apply, self.add, self.chain
        match operation:
            case "add":
                return add(da, db)
            case "subtract":
                return self.subtract(da, db)
            case "multiply" | "chain":
                return add(chain(da, b), chain(a, db))
            case "divide":  # (da - y db) / b
                return chain(self.subtract(da, chain(y, db)), self.inverse(b))
            case "power":  # b a^(b - 1) da + y log(a) db
                d_base = chain(b, raise_to(self.graph, a, self.subtract(b, self.one)))
                return add(chain(da, d_base), chain(db, chain(y, apply("log", a))))
            case "logaddexp":  # expit(a - b) da + expit(b - a) db
                shares = [apply("expit", self.subtract(*pair)) for pair in ((a, b), (b, a))]
                return add(chain(da, shares[0]), chain(db, shares[1]))
            case "xlogy":  # log(b) da + a db / b
                return add(chain(da, apply("log", b)), chain(db, chain(a, self.inverse(b))))
            case "gaussian":  # exp(-b a^2), for a constant b
                return chain(da, chain(self.multiple(-2 * self.graph.steps[b].constant, a), y))
            case "minimum" | "maximum":  # a tie shares the derivative, as in torch
                a_wins = apply("less", a, b) if operation == "minimum" else apply("less", b, a)
                mean = chain(self.graph.constant(0.5), add(da, db))
                return self.where(a_wins, da, self.where(apply("equal", a, b), mean, db))
        return self.zero  # of a comparison

    def inverse(self, a: int) -> int:
        value = self.graph.value_of(a)
        return self.graph.constant(1 / value) if value else self.apply("divide", self.one, a)

    # These leave out what zeros, ones and constants make needless.

    def add(self, a: int, b: int) -> int:
        first, second = self.graph.value_of(a), self.graph.value_of(b)
        if first is not None and second is not None:
            return self.graph.constant(first + second)
        if a == b:
            return self.multiple(2, a)
        return b if first == 0 else a if second == 0 else self.apply("add", a, b)

    def subtract(self, a: int, b: int) -> int:
        first, second = self.graph.value_of(a), self.graph.value_of(b)
        if first is not None and second is not None:
            return self.graph.constant(first - second)
        if first == 0:
            return self.apply("negative", b)
        return a if second == 0 else self.apply("subtract", a, b)

    def chain(self, a: int, b: int) -> int:
        first, second = self.graph.value_of(a), self.graph.value_of(b)
        if first == 0 or second == 0:
            return self.zero
        if first is not None and second is not None:
            return self.graph.constant(first * second)
        if first is not None and math.isfinite(first):
            return self.multiple(first, b)
        if second is not None and math.isfinite(second):
            return self.multiple(second, a)
        for one, other in ((a, b), (b, a)):
            if (half := self.half_of(one)) is not None:
                return self.multiple(2, self.chain(half, other))
        return self.apply("chain", a, b)

    def multiple(self, factor: float, a: int) -> int:
        if (half := self.half_of(a)) is not None and math.isfinite(2 * factor):
            return self.multiple(2 * factor, half)
        return a if factor == 1 else self.apply("multiply", self.graph.constant(factor), a)

    def half_of(self, a: int) -> int | None:
        """b, if a is 2 b. A square's factor of 2 moves outward, where it joins other factors."""
        step = self.graph.steps[a]
        is_double = step.operation == "multiply" and self.graph.value_of(step.operands[0]) == 2
        return step.operands[1] if is_double else None

    def where(self, condition: int, a: int, b: int) -> int:
        return a if a == b else self.apply("where", condition, a, b)
