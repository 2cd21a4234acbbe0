"""The back end `gpu` beside `jax.jit` on the same card: `python -m benchmarks gpu`.

Each side's time is that of its kernels, with the arguments already on the device. For the chain, JAX's is read from
the host's clock over a queue of calls, which hides the cost of dispatching one, as our device events do.
"""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

import imlir
from benchmarks.measuring import medians, report, seconds
from imlir.session.session import interpreter_of

_ELEMENTS = 1 << 26
_WIDTH = 4096
_ROUNDS = 9
_QUEUED = 20
_CHAIN = """
func.func @main(%x: tensor<${n}xf32>, %y: tensor<${n}xf32>) {
  %product = arith.mulf %x, %y
  %bent = math.tanh %product
  %sum = arith.addf %bent, %x
  %result = arith.mulf %sum, %product
  return %result
}"""


def main(elements: int = _ELEMENTS, width: int = _WIDTH, backend: str = "gpu") -> None:
    """With the back end `xla` and small sizes, it checks itself on a machine that has no GPU."""
    # Two processes share the card.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    random = np.random.default_rng(0)
    with imlir.Session() as session:
        device = next(device for device in session.devices() if device.backend == backend)
        if not device.is_usable or device.help:
            raise SystemExit(f"this needs a GPU: {device.description}; {device.help}")
        print(device.description)

        def compare(
            work: str, function: Callable[..., object], arguments: list[np.ndarray], queued: int, most: float
        ) -> None:
            jitted, on_device = (
                jax.jit(function),
                jax.device_put(arguments, jax.devices("cpu" if backend == "xla" else "gpu")[0]),
            )
            np.testing.assert_allclose(session["@main"](*arguments, backend=backend), jitted(*on_device), atol=1e-2)

            def ours() -> float:
                session["@main"](*arguments, backend=backend)
                return interpreter_of(session).core.runner.last_call.kernel_seconds

            def theirs() -> float:
                return seconds(lambda: jax.block_until_ready([jitted(*on_device) for _ in range(queued)])) / queued

            mine, peer = medians(ours, theirs, rounds=_ROUNDS)
            report(work, mine, "jax.jit", peer, most)

        def chain(x, y):
            return (jnp.tanh(x * y) + x) * (x * y)

        session.namespace["n"] = elements
        session.execute(_CHAIN)
        vectors = [random.random(elements, np.float32) for _ in range(2)]
        compare(f"elementwise chain, {elements:,} f32", chain, vectors, _QUEUED, 1 / 0.8)

        def layers(x, w):
            return jax.nn.softmax(jnp.tanh(jnp.tanh(x @ w) @ w) @ w)

        matrices = [random.standard_normal((width, width), np.float32) / np.float32(width**0.5) for _ in range(2)]
        session.load(jax.jit(layers).lower(*matrices))
        # Ours is XLA too, and is read from the clock one call at a time, so JAX's is as well.
        compare(f"StableHLO, three layers of {width}", layers, matrices, 1, 1.05)
