"""The workloads of `benchmarks.kernels`: each as MLIR for imlir, and as a function for NumPy and for JAX."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from imlir import Typespec

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: tuple[Shape, ...]
    function: Callable[..., Any]
    """Takes `numpy` or `jax.numpy`, and then the arrays."""
    body: str | None = None
    """MLIR that makes `%r` from `%a`, `%b` and so on. Without it, imlir gets what JAX exports."""
    dtype: str = "float32"
    is_dynamic: bool = False

    def arguments(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [random.standard_normal(shape).astype(self.dtype) for shape in self.shapes]

    def jitted(self) -> Any:
        return jax.jit(lambda *arrays: self.function(jax.numpy, *arrays))

    def source(self, arguments: list[np.ndarray]) -> str:
        """Defines `@main`."""
        if self.body is None:
            return self.jitted().lower(*arguments).as_text()
        specs = [Typespec.of(array) for array in arguments]
        if self.is_dynamic:
            specs = [Typespec(spec.dtype, (None,) * len(spec.shape)) for spec in specs]
        parameters = ", ".join(f"%{name}: {spec}" for name, spec in zip("abc", specs, strict=False))
        return f"func.func @main({parameters}) {{\n{self.body}\nreturn %r\n}}"


def _into_zeros(op: str, shape: str, element: str = "f32", sizes: str = "") -> str:
    return f"""
    %zero = arith.constant 0.0 : {element}
    %empty = tensor.empty({sizes}) : tensor<{shape}x{element}>
    %zeros = linalg.fill ins(%zero) outs(%empty)
    %r = {op.replace("OUT", "outs(%zeros)")}"""


def _product(xp: Any, a: Any, b: Any) -> Any:
    return a @ b


def _convolution(xp: Any, image: Any, weights: Any) -> Any:
    if xp is np:
        windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(1, 2))
        return np.tensordot(windows.transpose(0, 1, 2, 4, 5, 3), weights, 3)
    return jax.lax.conv_general_dilated(image, weights, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def _softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _layer_norm(xp: Any, x: Any, scale: Any, shift: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def _mlp(xp: Any, x: Any, *layers: Any) -> Any:
    for weights, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        x = xp.maximum(x @ weights + bias, 0)
    return x @ layers[-2] + layers[-1]


_MATMUL = "linalg.matmul ins(%a, %b) OUT"
_SIZES = """
    %first = arith.constant 0 : index
    %second = arith.constant 1 : index
    %rows = tensor.dim %a, %first
    %columns = tensor.dim %b, %second"""
_CHAIN = """
    %product = arith.mulf %a, %b
    %bounded = math.tanh %product
    %power = math.exp %bounded
    %sum = arith.addf %power, %a
    %r = arith.mulf %sum, %b"""
_ROWS = (4096, 1024)
_ODD = ((1000, 777), (777, 1200))

WORKLOADS = (
    Workload("matmul 512", ((512, 512),) * 2, _product, _into_zeros(_MATMUL, "512x512")),
    Workload("matmul 1024", ((1024, 1024),) * 2, _product, _into_zeros(_MATMUL, "1024x1024")),
    Workload("matmul 1000x777x1200", _ODD, _product, _into_zeros(_MATMUL, "1000x1200")),
    Workload("matmul f64 1024", ((1024, 1024),) * 2, _product, _into_zeros(_MATMUL, "1024x1024", "f64"), "float64"),
    Workload(
        "batch matmul 32x256",
        ((32, 256, 256),) * 2,
        _product,
        _into_zeros("linalg.batch_matmul ins(%a, %b) OUT", "32x256x256"),
    ),
    Workload(
        "convolution 3x3",
        ((8, 58, 58, 64), (3, 3, 64, 64)),
        _convolution,
        _into_zeros("linalg.conv_2d_nhwc_hwcf ins(%a, %b) OUT", "8x56x56x64"),
    ),
    Workload("elementwise chain", ((1 << 22,),) * 2, lambda xp, a, b: (xp.exp(xp.tanh(a * b)) + a) * b, _CHAIN),
    Workload(
        "row sums",
        (_ROWS,),
        lambda xp, a: a.sum(1),
        _into_zeros("linalg.reduce {arith.addf} ins(%a) OUT dimensions = [1]", "4096"),
    ),
    Workload(
        "softmax",
        (_ROWS,),
        _softmax,
        "%empty = tensor.empty() : tensor<4096x1024xf32>\n%r = linalg.softmax dimension(1) ins(%a) outs(%empty)",
    ),
    Workload("layer norm", (_ROWS, (1024,), (1024,)), _layer_norm),
    Workload(
        "transpose",
        ((2048, 2048),),
        lambda xp, a: a.T.copy(),
        "%empty = tensor.empty() : tensor<2048x2048xf32>\n"
        "%r = linalg.transpose ins(%a) outs(%empty) permutation = [1, 0]",
    ),
    Workload("MLP from JAX", ((512, 784), (784, 1024), (1024,), (1024, 512), (512,), (512, 10), (10,)), _mlp),
)

OTHER_SPELLINGS = (
    Workload(
        "matmul, dynamic",
        _ODD,
        _product,
        _SIZES + _into_zeros(_MATMUL, "?x?", sizes="%rows, %columns"),
        is_dynamic=True,
    ),
    Workload("matmul, dot_general", _ODD, _product),
    Workload("matmul, comprehension", _ODD, _product, '%r = ${named_op("C(i, j) +=! A(i, k) * B(k, j)")}(%a, %b)'),
    Workload("softmax from JAX", ((4000, 1001),), _softmax),
)
"""These show that speed does not hang on an op's name or on round sizes. They are left out of the mean."""
