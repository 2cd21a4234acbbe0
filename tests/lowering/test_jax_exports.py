"""What JAX exports runs on the default back end."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def perceptron(x, first, second):
    return jax.nn.softmax(jax.nn.gelu(x @ first) @ second)


def convolution(images, filters):
    return jax.nn.relu(jax.lax.conv(images, filters, (2, 1), "SAME"))


def attention(queries, keys, values):
    scores = jnp.einsum("hqd,hkd->hqk", queries, keys) / 2
    return jax.nn.softmax(jnp.where(jnp.tri(5, dtype=bool), scores, -jnp.inf)) @ values


def spectrum(x):
    return jnp.sort(jnp.abs(jnp.fft.fft(x))).at[jnp.array([0, 2])].add(1)


@pytest.mark.parametrize(
    ("function", "shapes", "remark"),
    [
        (perceptron, [(3, 4), (4, 8), (8, 2)], ""),
        (convolution, [(1, 2, 7, 7), (3, 2, 3, 3)], ""),
        (attention, [(2, 5, 4)] * 3, ""),
        (spectrum, [(8,)], "ran on cpu, with XLA for stablehlo.fft, stablehlo.scatter, stablehlo.sort"),
    ],
)
def test_an_export_agrees_with_jax(session, shown, function, shapes, remark):
    random = np.random.default_rng(0)
    inputs = session.namespace["inputs"] = [random.standard_normal(shape, np.float32) for shape in shapes]
    session.execute(jax.jit(function).lower(*inputs).as_text())
    np.testing.assert_allclose(session["@main"](*inputs), function(*inputs), atol=1e-5)
    said = shown(":run @main(*inputs)")
    assert said.endswith(remark) and ("ran on" in said) == bool(remark)
