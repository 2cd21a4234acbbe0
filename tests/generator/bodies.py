"""The body of a `linalg.generic`, as MLIR lines and as NumPy functions side by side."""

from dataclasses import dataclass

import numpy as np

from generator import elements
from generator.elements import F32, I1, I32, INDEX, Element


@dataclass(frozen=True, eq=False)
class Scalar:
    name: str
    element: Element
    operands: tuple = ()
    compute: object = None
    """Of the operands' arrays. An argument of the block has none."""
    op: str = ""

    def depends_on(self, others):
        return self in others or any(operand.depends_on(others) for operand in self.operands)

    def evaluate(self, known):
        if self not in known:
            known[self] = self.compute(*(operand.evaluate(known) for operand in self.operands))
        return known[self]


class Body:
    def __init__(self, random, inputs, outputs):
        self.random, self.lines, self.counters, self.yielded = random, [], {}, []
        self.inputs = [Scalar(f"%in{at}", element) for at, element in enumerate(inputs)]
        self.accumulators = [Scalar(f"%out{at}", element) for at, element in enumerate(outputs)]
        self.is_inexact = False

    def __str__(self):
        arguments = ", ".join(f"{scalar.name}: {scalar.element}" for scalar in self.inputs + self.accumulators)
        names, types = (", ".join(str(getattr(s, part)) for s in self.yielded) for part in ("name", "element"))
        return "\n    ".join([f"^bb0({arguments}):", *self.lines, f"linalg.yield {names} : {types}"])

    def reads(self, scalar):
        return any(value.depends_on([scalar]) for value in self.yielded) or any(scalar.name in s for s in self.lines)

    def _op(self, op, operands, element, compute, types=None, lead=""):
        scalar = Scalar(f"%s{len(self.lines)}", element, tuple(operands), compute, op)
        self.lines.append(f"{scalar.name} = {op} {lead}{', '.join(o.name for o in operands)} : {types or element}")
        return scalar

    def constant(self, number, element):
        if element.kind == "c":
            return self.converted(self.constant(number, F32), element)
        return self._op("arith.constant", [], element, lambda: element.held(number), lead=element.literal(number))

    def counter(self, loop):
        scalar = self._op("linalg.index", [], INDEX, None, lead=str(loop))
        self.counters[scalar] = loop
        return scalar

    def binary(self, name, x, y):
        return self._op(name, [x, y], x.element, lambda a, b: elements.binary(name, x.element, a, b))

    def unary(self, x):
        name, function = self.random.choice(list(elements.UNARY[x.element.kind].items()))
        return self._op(name, [x], x.element, lambda a: x.element.held(function(a)))

    def inexact(self, x):
        self.is_inexact = True
        name, function = self.random.choice(list(elements.INEXACT.items()))
        return self._op(name, [x], x.element, lambda a: x.element.held(function(a.astype(np.float64))))

    def compare(self, x, y):
        predicate, function = self.random.choice(list(elements.PREDICATES[x.element.kind].items()))
        op = f"arith.cmp{x.element.kind}"
        return self._op(op, [x, y], I1, lambda a, b: I1.held(function(a, b)), x.element, f"{predicate}, ")

    def select(self, flag, x, y):
        return self._op("arith.select", [flag, x, y], x.element, lambda f, a, b: np.where(f != 0, a, b))

    def converted(self, x, target, is_signed=True):
        if x.element == target:
            return x
        if x.element.kind == "c":
            part = elements.ELEMENTS[x.element.name[8:11]]
            return self.converted(self._op("complex.re", [x], part, np.real, x.element), target)
        if target.kind == "c":
            x = self.converted(x, elements.ELEMENTS[target.name[8:11]])
            return self._op("complex.create", [x, x], target, lambda a, b: _complex(a, b, target))
        if target == I1 and x.element.kind == "f":
            return self.compare(x, self.constant(1, x.element))
        if direct := elements.conversion(x.element, target, is_signed):
            return self._op(direct[0], [x], target, direct[1], f"{x.element} to {target}")
        return self.converted(self.converted(x, I32 if INDEX in (x.element, target) else F32), target)

    def expression(self, element, leaves, depth):
        """A random one of these leaves, some of which it may leave out."""
        random = self.random
        if depth == 0:
            if not leaves or random.random() < 0.1:
                return self.constant(random.choice([1, 2, -1, 0.5, 3]), element)
            return self.converted(random.choice(leaves), element, random.random() < 0.8)
        x, chance = self.expression(element, leaves, depth - 1), random.random()
        if chance < 0.15 and element not in (I1, INDEX):
            return self.unary(x)
        y = self.expression(element, leaves, random.randrange(depth))
        if chance < 0.3 and element.kind != "c":
            return self.select(self.compare(x, y), y, self.expression(element, leaves, 0))
        return self.binary(random.choice(elements.BINARY[element.kind]), x, y)

    def fold(self, accumulator, term, name=None):
        """Combine a term with an accumulator, on either side."""
        kind = term.element.kind
        name = name or self.random.choice([elements.ADD[kind], self.random.choice(elements.BINARY[kind])])
        return self.binary(name, *self.random.sample([accumulator, term], 2))


def _complex(real, imaginary, target):
    if not np.isfinite(real).all():
        raise elements.Unsuitable("complex ops differ on what is not finite")
    return target.held(real + 1j * imaginary)


def random_body(random, inputs, outputs, loops, reduces):
    body = Body(random, inputs, outputs)
    leaves = list(body.inputs)
    if loops and random.random() < 0.15:
        leaves.append(body.counter(random.randrange(loops)))
    style = random.choice(["combine"] * 6 + ["any", "any", "best", "ignore"] if reduces else ["ignore"] * 4 + ["any"])
    flag = None
    for accumulator in body.accumulators:
        element = accumulator.element
        if style == "any":
            body.yielded.append(body.expression(element, leaves + body.accumulators * 2, random.randint(0, 2)))
            continue
        term = body.expression(element, leaves, random.choice([0, 0, 1, 2] if reduces else [0, 1, 1, 2, 3]))
        if style == "combine":
            term = body.fold(accumulator, term)
        elif style == "best" and element.kind != "c":
            # As an argmax does, the first output decides for all.
            flag = flag or body.compare(term, accumulator)
            term = body.select(flag, term, accumulator)
        elif not reduces and element.kind == "f" and element.bits >= 16 and random.random() < 0.15:
            term = body.inexact(term)
        body.yielded.append(term)
    return body


def product_body(random, inputs, output, is_named=False):
    body = Body(random, inputs, [output])
    left, right = (body.converted(x, output, is_named or random.random() < 0.8) for x in body.inputs)
    term = body.binary(elements.MULTIPLY[output.kind], left, right)
    body.yielded.append(body.fold(body.accumulators[0], term, elements.ADD[output.kind]))
    return body
