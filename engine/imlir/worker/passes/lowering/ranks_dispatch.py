"""For `rank-specialize`: the IR that broadcasts tensors whose ranks are known only at run time.

Operand `n` comes in as its elements `%flat{n}` and its shape `%shape{n}`. All leave flat and equally long, so the op
itself is built once, after the dispatch.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

HIGHEST_RANK = 6
SHAPE = "tensor<?xindex>"


def flat_type(element: object) -> str:
    return f"tensor<?x{element}>"


def broadcast(op_name: str, elements: Sequence[str]) -> str:
    """Defines the result's `%shape` and `%count`, and `%wide#n` for each operand."""
    numbers = range(len(elements))
    shapes = f"{', '.join(f'%shape{n}' for n in numbers)} : {', '.join(SHAPE for _ in numbers)}"
    lines = [
        "%c0 = arith.constant 0 : index",
        "%c1 = arith.constant 1 : index",
        f"%fits = shape.is_broadcastable {shapes}",
        f'cf.assert %fits, "the shapes of the operands of `{op_name}` do not broadcast"',
        f"%shape = shape.broadcast {shapes} -> {SHAPE}",
        f"%count = shape.num_elements %shape : {SHAPE} -> index",
        f"%are_equal = shape.shape_eq {shapes}",
    ]
    for n, element in enumerate(elements):
        lines.append(f"%count{n} = tensor.dim %flat{n}, %c0 : {flat_type(element)}")
        lines.append(f"%is_scalar{n} = arith.cmpi eq, %count{n}, %c1 : index")
    cases = []
    for kept in reversed(numbers):
        scalars = [n for n in numbers if n != kept]
        condition = f"%is_scalar{scalars[0]}"
        for n in scalars[1:]:
            lines.append(f"{condition}_{n} = arith.andi {condition}, %is_scalar{n} : i1")
            condition += f"_{n}"
        cases.append((condition, list(_with_splats(elements, scalars))))
    cases.append(("%are_equal", list(_with_splats(elements, []))))
    return "\n".join([*lines, *_first_that_holds("%wide", cases, _by_rank(op_name, elements), elements)])


def _types(elements: Sequence[str]) -> str:
    return ", ".join(map(flat_type, elements))


def _yield(values: Sequence[str], elements: Sequence[str]) -> str:
    return f"scf.yield {', '.join(values)} : {_types(elements)}"


def _yield_results(name: str, elements: Sequence[str]) -> str:
    return _yield([f"{name}#{n}" for n in range(len(elements))], elements)


def _first_that_holds(
    name: str, cases: Sequence[tuple[str, list[str]]], otherwise: Iterator[str], elements: Sequence[str]
) -> Iterator[str]:
    (condition, then), *rest = cases
    yield f"{name}:{len(elements)} = scf.if {condition} -> ({_types(elements)}) {{"
    yield from then
    yield "} else {"
    if rest:
        yield from _first_that_holds(f"{name}_", rest, otherwise, elements)
        yield _yield_results(f"{name}_", elements)
    else:
        yield from otherwise
    yield "}"


def _with_splats(elements: Sequence[str], scalars: Sequence[int]) -> Iterator[str]:
    for n in scalars:
        yield f"%scalar{n} = tensor.extract %flat{n}[%c0] : {flat_type(elements[n])}"
        yield from splat(f"%splat{n}", f"%scalar{n}", elements[n])
    yield _yield([f"%splat{n}" if n in scalars else f"%flat{n}" for n in range(len(elements))], elements)


def splat(name: str, scalar: str, element: str) -> Iterator[str]:
    """`%count` copies of a scalar."""
    flat = flat_type(element)
    yield f"{name}_empty = tensor.empty(%count) : {flat}"
    yield f"{name} = linalg.fill ins({scalar} : {element}) outs({name}_empty : {flat}) -> {flat}"


def _by_rank(op_name: str, elements: Sequence[str]) -> Iterator[str]:
    """Axes are counted from the last, as broadcasting aligns them, so that all ranks share the sizes and strides."""
    yield f"%rank = tensor.dim %shape, %c0 : {SHAPE}"
    yield from (f"%c{number} = arith.constant {number} : index" for number in range(2, HIGHEST_RANK + 1))
    yield f"%is_served = arith.cmpi ule, %rank, %c{HIGHEST_RANK} : index"
    yield f'cf.assert %is_served, "`{op_name}` broadcasts unranked tensors up to rank {HIGHEST_RANK}, not higher"'
    yield f"%ones = shape.const_shape {[1] * HIGHEST_RANK} : tensor<{HIGHEST_RANK}xindex>"
    yield from _sizes("")
    for n in range(len(elements)):
        yield from _sizes(str(n))
        yield from _strides(n)
    yield f"%ranked:{len(elements)} = scf.index_switch %rank -> {_types(elements)}"
    for rank in range(1, HIGHEST_RANK + 1):
        yield f"case {rank} {{" if rank < HIGHEST_RANK else "default {"
        yield from _gathered(rank, elements)
        yield "}"
    yield _yield_results("%ranked", elements)


def _sizes(n: str) -> Iterator[str]:
    yield f"%padded{n} = shape.broadcast %shape{n}, %ones : {SHAPE}, tensor<{HIGHEST_RANK}xindex> -> {SHAPE}"
    for axis in range(HIGHEST_RANK):
        yield f"%size{n}_{axis} = tensor.extract %padded{n}[%c{HIGHEST_RANK - 1 - axis}] : {SHAPE}"


def _strides(n: int) -> Iterator[str]:
    """A dimension of size 1 gets the stride 0, which repeats it."""
    step = "%c1"
    for axis in range(HIGHEST_RANK):
        if axis:
            yield f"%step{n}_{axis} = arith.muli {step}, %size{n}_{axis - 1} : index"
            step = f"%step{n}_{axis}"
        yield f"%repeats{n}_{axis} = arith.cmpi eq, %size{n}_{axis}, %c1 : index"
        yield f"%stride{n}_{axis} = arith.select %repeats{n}_{axis}, %c0, {step} : index"


def _gathered(rank: int, elements: Sequence[str]) -> Iterator[str]:
    numbers = range(len(elements))
    types = [f"tensor<{'?x' * rank}{element}>" for element in elements]
    sizes = ", ".join(f"%size_{axis}" for axis in reversed(range(rank)))
    loops = ", ".join(f"d{loop}" for loop in range(rank))
    maps = ", ".join(f"affine_map<({loops}) -> ({loops})>" for _ in numbers)
    iterators = ", ".join(['"parallel"'] * rank)
    yield from (f"%empty{n} = tensor.empty({sizes}) : {types[n]}" for n in numbers)
    yield f"%full:{len(elements)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
    yield f"outs({', '.join(f'%empty{n}' for n in numbers)} : {', '.join(types)}) {{"
    yield f"^bb0({', '.join(f'%old{n}: {elements[n]}' for n in numbers)}):"
    yield from (f"%i{axis} = linalg.index {rank - 1 - axis} : index" for axis in range(rank))
    for n, axis in itertools.product(numbers, range(rank)):
        yield f"%{'part' if axis else 'at'}{n}_{axis} = arith.muli %i{axis}, %stride{n}_{axis} : index"
        if axis:
            yield f"%at{n}_{axis} = arith.addi %at{n}_{axis - 1}, %part{n}_{axis} : index"
    for n in numbers:
        yield f"%item{n} = tensor.extract %flat{n}[%at{n}_{rank - 1}] : {flat_type(elements[n])}"
    yield f"linalg.yield {', '.join(f'%item{n}' for n in numbers)} : {', '.join(elements)}"
    yield f"}} -> ({', '.join(types)})"
    if rank == 1:
        yield _yield_results("%full", elements)
        return
    for n in numbers:
        collapsed = f"%full#{n} [{list(range(rank))}] : {types[n]} into {flat_type(elements[n])}"
        yield f"%row{n} = tensor.collapse_shape {collapsed}"
    yield _yield([f"%row{n}" for n in numbers], elements)
