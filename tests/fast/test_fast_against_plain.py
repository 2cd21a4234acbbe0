"""Random programs on random shapes, with NaN and infinity in their data, for each width of vector."""

import math
from random import Random

import ml_dtypes
import numpy as np
import pytest

DTYPES = {"f32": np.float32, "f64": np.float64, "bf16": ml_dtypes.bfloat16, "i8": np.int8, "i32": np.int32}
SIZES = (1, 2, 3, 5, 7, 8, 16, 17, 31, 33, 64, 100, 129, 300, 700, 1200)


def random_for(seed, request):
    return Random(f"{seed} {request.node.callspec.params['each_width']}")


def random_sizes(random, loops, most):
    while True:
        sizes = {loop: random.choice(SIZES) for loop in loops}
        if math.prod(sizes.values()) <= most:
            return sizes


def data(random, shape, element):
    """Small whole numbers, whose sums are exact in any order, and a few that are not numbers."""
    array = np.random.default_rng(random.getrandbits(32)).integers(-3, 4, shape).astype(DTYPES[element])
    for special in (np.nan, np.inf, -np.inf) if "f" in element and array.size > 30 else ():
        if random.random() < 0.4:
            array.flat[random.randrange(array.size)] = special
    return array


def tensor(loops, sizes, element, dynamic=()):
    return f"tensor<{''.join('?x' if loop in dynamic else f'{sizes[loop]}x' for loop in loops)}{element}>"


def generic(loops, inputs, output, body):
    """Each operand is its name, its subscripts and its type."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(o[1])})>" for o in (*inputs, output))
    kinds = ", ".join('"parallel"' if loop in output[1] else '"reduction"' for loop in loops)
    return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins({", ".join(o[0] for o in inputs)} : {", ".join(o[2] for o in inputs)}) outs({output[0]} : {output[2]}) {{
      {body}
    }} -> {output[2]}"""


def shuffled(random, loops):
    return random.sample(list(loops), len(loops)) if random.random() < 0.4 else list(loops)


def product_program(random):
    batch, rows, columns, depth = (
        random.choice(choices) for choices in (["", "", "b"], ["i", "i", "hi"], ["j", "j", "gj"], ["k", "k", "lk"])
    )
    loops = batch + rows + columns + depth
    sizes = random_sizes(random, loops, 3_000_000)
    dynamic = [loop for loop in loops if random.random() < 0.3]
    narrow, wide = random.choice([("f32", "f32")] * 3 + [("f64", "f64"), ("bf16", "f32"), ("i8", "i32")])
    orders = [
        shuffled(random, part) for part in (batch + rows + depth, batch + depth + columns, batch + rows + columns)
    ]
    operands = [
        (name, order, tensor(order, sizes, element, dynamic))
        for name, order, element in zip(("%a", "%b", "%c"), orders, (narrow, narrow, wide), strict=True)
    ]
    kind, cast = ("f", "extf") if "f" in wide else ("i", "extsi")
    casts = "".join(f"%{n}1 = arith.{cast} %{n} : {narrow} to {wide}\n" for n in "xy") if narrow != wide else ""
    body = f"""^bb0(%x: {narrow}, %y: {narrow}, %z: {wide}):
      {casts} %p = arith.mul{kind} {"%x1, %y1" if casts else "%x, %y"} : {wide}
      %s = arith.add{kind} %z, %p : {wide}
      linalg.yield %s : {wide}"""
    start = (random.choice(["%c", "%twos"]), *operands[2][1:])
    source = f"""func.func @main({", ".join(f"{name}: {type_}" for name, _, type_ in operands)}) {{
      %two = arith.constant {2.0 if kind == "f" else 2} : {wide}
      %twos = linalg.fill ins(%two) outs(%c)
      %r = {generic(shuffled(random, loops), operands[:2], start, body)}
      return %r
    }}"""
    elements = (narrow, narrow, wide)
    return source, [data(random, [sizes[n] for n in order], e) for order, e in zip(orders, elements, strict=True)]


def window_program(random):
    name, image, weights, result = random.choice(
        [
            ("conv_2d_nhwc_hwcf", "nHWc", "pqcf", "nhwf"),
            ("conv_2d_nchw_fchw", "ncHW", "fcpq", "nfhw"),
            ("conv_2d_nhwc_fhwc", "nHWc", "fpqc", "nhwf"),
            ("depthwise_conv_2d_nhwc_hwc", "nHWc", "pqc", "nhwc"),
            ("depthwise_conv_2d_nchw_chw", "ncHW", "cpq", "nchw"),
            ("pooling_nhwc_max", "nHWc", "pq", "nhwc"),
            ("pooling_nchw_sum", "ncHW", "pq", "nchw"),
        ]
    )
    sizes = random_sizes(random, "nhwcf", 300_000) | {"p": random.randint(1, 3), "q": random.randint(1, 3)}
    stride, dilation = random.choice([1, 1, 2]), random.choice([1, 1, 2])
    for whole, (steps, window) in {"H": "hp", "W": "wq"}.items():
        sizes[whole] = (sizes[steps] - 1) * stride + (sizes[window] - 1) * dilation + random.randint(1, 2)
    dynamic = random.choice(["", "", "n", "nHWhw", "nHWhwcfpq"])
    a, b, c = (tensor(loops, sizes, "f32", dynamic) for loops in (image, weights, result))
    source = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.{name} {{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<{dilation}> : tensor<2xi64>}}
        ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    return source, [data(random, [sizes[n] for n in loops], "f32") for loops in (image, weights, result)]


STEPS = (
    "%r = arith.addf %x, %y : T",
    "%r = arith.subf %x, %y : T",
    "%r = arith.maximumf %x, %y : T",
    "%t = math.tanh %x : T\n %r = arith.mulf %t, %y : T",
    "%t = math.tanh %x : T\n %e = math.exp %t : T\n %r = arith.divf %y, %e : T",
    "%c = arith.cmpf olt, %x, %y : T\n %r = arith.select %c, %x, %y : T",
    """%i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to T
    %r = arith.addf %x, %f : T""",
)
COMBINERS = ("addf", "addf", "maximumf", "minimumf", "maxnumf")


def graph_program(random):
    """Elementwise ops that broadcast and transpose, and reductions, each on values made before it."""
    loops = "ijk"[: random.randint(1, 3)]
    sizes = random_sizes(random, loops, 200_000)
    dynamic = [loop for loop in loops if random.random() < 0.3]
    element = random.choice(["f32", "f32", "f64"])
    orders = [list(loops), shuffled(random, loops), [loop for loop in loops if random.random() < 0.6]]
    values = [(f"%a{at}", order, tensor(order, sizes, element, dynamic)) for at, order in enumerate(orders)]
    header = ", ".join(f"{name}: {type_}" for name, _, type_ in values)
    lines = [f"%half = arith.constant 0.5 : {element}"]
    for at, loop in enumerate(loops):
        lines += [f"%axis{at} = arith.constant {at} : index", f"%size_{loop} = tensor.dim %a0, %axis{at}"]
    for step in range(random.randint(1, 6)):
        latest = values[-1] if step else values[0]
        inputs = [latest, random.choice(values) if latest[1] else values[0]]
        used = [loop for loop in loops if any(loop in order for _, order, _ in inputs)]
        kept = shuffled(random, used)
        body = random.choice(STEPS).replace("T", element)
        if reduces := random.random() < 0.4:
            kept = random.choice([used[:-1], used[:-1], used[1:], []])
            body += f"\n %total = arith.{random.choice(COMBINERS)} %z, %r : {element}"
        type_ = tensor(kept, sizes, element, dynamic)
        block = (
            f"^bb0(%x: {element}, %y: {element}, %z: {element}):\n{body}\n linalg.yield {'%total' if reduces else '%r'}"
        )
        start = f"%f{step}" if reduces else f"%e{step}"
        lines += [
            f"%e{step} = tensor.empty({', '.join(f'%size_{loop}' for loop in kept if loop in dynamic)}) : {type_}",
            f"%f{step} = linalg.fill ins(%half) outs(%e{step})" if reduces else "",
            f"%v{step} = {generic(used, inputs, (start, kept, type_), block)}",
        ]
        values.append((f"%v{step}", kept, type_))
    returned = ", ".join(name for name, _, _ in [values[-1], *random.sample(values, random.randint(0, 1))])
    source = "\n".join([f"func.func @main({header}) {{", *lines, f"return {returned}", "}"])
    return source, [data(random, [sizes[loop] for loop in order], element) for order in orders]


@pytest.mark.parametrize("seed", range(5))
def test_products_in_any_layout_are_exact_on_whole_numbers(each_width, seed, request):
    each_width.compare(*product_program(random_for(seed, request)))


@pytest.mark.parametrize("seed", range(3))
def test_convolutions_and_pools_are_exact_on_whole_numbers(each_width, seed, request):
    each_width.compare(*window_program(random_for(seed, request)))


@pytest.mark.parametrize("seed", range(5))
def test_graphs_of_elementwise_ops_and_reductions_agree(each_width, seed, request):
    each_width.compare(*graph_program(random_for(seed, request)), tolerance=2e-3)
