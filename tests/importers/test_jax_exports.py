"""What JAX exports runs on the default back end."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from imlir.shared.syntax import newer_stablehlo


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


def polynomial(x):
    return jnp.polyval(x, jnp.log2(x * x + 1)) + jnp.exp2(x)


def special(x):
    return (
        jax.scipy.special.erfinv(jnp.tanh(x))
        + jax.scipy.special.ndtr(x)
        + jnp.sinc(x)
        + jnp.i0(x)
        + jnp.logaddexp2(x, 1)
    )


def complex_powers(x):
    return jnp.abs(jnp.exp2(x + 1j) + jnp.log2(x + 2j))


def recurrence(x):
    return jax.lax.scan(lambda state, item: (jnp.log2(jnp.exp2(state) + jnp.exp2(item)), state), x[0], x)[1]


def reduction(x):
    return jax.lax.reduce(x, -np.float32(np.inf), lambda a, b: jax.lax.log2(jax.lax.exp2(a) + jax.lax.exp2(b)), (0,))


def training_step(x):
    weights = jax.random.normal(jax.random.key(0), (4, 4))
    return jax.grad(lambda w: -jnp.log2(perceptron(x, w, w.T))[0])(weights)


@pytest.mark.parametrize("function", [polynomial, special, complex_powers, recurrence, reduction, training_step])
def test_what_jax_has_lowered_loads(session, function):
    """From JAX 0.12 on, each of these has an op that is newer than the bindings."""
    if function is reduction and not hasattr(jax.lax, "log2"):
        pytest.skip("this JAX has no `lax.log2`")
    x = np.float32([0.5, -1.25, 0.75, 0.125])
    session.load(jax.jit(function).lower(x))
    for backend in ("cpu", "xla"):
        np.testing.assert_allclose(session["@main"](x, backend=backend), function(x), rtol=1e-4, atol=1e-5)


def test_newer_ops_load_under_any_jax(session):
    generic = """!t = tensor<1xf32>
    !c = tensor<1xcomplex<f32>>
    func.func @main(%x: !t, %z: !c) -> (!t, !c, !c) {
      %log = "stablehlo.log2"(%x) : (!t) -> !t
      %exp = "stablehlo.exp2"(%x)
          <{result_accuracy = #stablehlo.result_accuracy<mode = #stablehlo.result_accuracy_mode<HIGHEST>>}> : (!t) -> !t
      %sum = "stablehlo.fma"(%log, %x, %exp) : (!t, !t, !t) -> !t
      %complex_log = "stablehlo.log2"(%z) : (!c) -> !c
      %complex_exp = "stablehlo.exp2"(%z) : (!c) -> !c
      return %sum, %complex_log, %complex_exp : !t, !c, !c
    }"""
    module = SimpleNamespace(operation=SimpleNamespace(get_asm=lambda print_generic_op_form: generic))
    session.load(SimpleNamespace(compiler_ir=lambda dialect: module))
    z = np.complex64([1 + 2j])
    for backend in ("cpu", "xla"):
        total, *others = session["@main"]([8], z, backend=backend)
        assert total == 3 * 8 + 256
        np.testing.assert_allclose(others, [np.log2(z), np.exp2(z)], rtol=1e-6)


def test_only_the_names_of_newer_ops_are_respelled():
    kept = '{a = "stablehlo.fma", b = "stablehlo.fma %x"} @stablehlo.fma %x // stablehlo.fma %x'
    assert newer_stablehlo.respelled(f"stablehlo.log2 %x {kept}") == f"math.log2      %x {kept}"


def test_newer_ops_load_from_printed_text(session):
    session.execute("""func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = stablehlo.log2 %x : tensor<2xf32>
      %1 = stablehlo.exp2 %x : tensor<2xf32>
      %2 = stablehlo.fma %0, %1, %x : tensor<2xf32>
      return %2 : tensor<2xf32>
    }""")
    assert session["@f"]([2, 4]).tolist() == [6, 36]
