"""`pyhip.reference` accepts an honest low-precision kernel, played by PyTorch, and rejects a subtly wrong one."""

import numpy as np
import pytest

import pyhip
from pyhip import reference
from tests.graph.harness import assert_agree


def normal(*shapes, dtype="float16"):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def torch_kernel(name, *arrays, **settings):
    torch = pytest.importorskip("torch")
    return getattr(torch.nn.functional, name)(*map(torch.from_numpy, arrays), **settings).numpy()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_conv_passes_a_right_kernel_and_fails_one_that_drops_a_tap(dtype):
    x, w = normal((2, 64, 9, 9), (6, 32, 3, 3), dtype=dtype)
    expected = reference.conv(x, w, padding=1, stride=2)
    pyhip.assert_close(torch_kernel("conv2d", x, w, padding=1, stride=2, groups=2), expected)
    w[3, 5, 2, 2] = 0
    assert not pyhip.compare(torch_kernel("conv2d", x, w, padding=1, stride=2, groups=2), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_attention_passes_a_right_kernel_and_fails_a_mask_that_is_off_by_one(dtype):
    q, k, v = normal(*[(1, 2, 300, 32)] * 3, dtype=dtype)
    actual = torch_kernel("scaled_dot_product_attention", q, k, v, is_causal=True, scale=0.2)
    pyhip.assert_close(actual, reference.attention(q, k, v, causal=True, scale=0.2))
    assert not pyhip.compare(actual, reference.attention(q, k, v, right_bound=1, scale=0.2))


def test_attention_takes_a_mask_and_a_diagonal_that_ends_at_the_last_key():
    q, k, v = normal((1, 2, 3, 4), (1, 1, 5, 4), (1, 1, 5, 4), dtype="float64")
    mask = np.triu(np.full((3, 5), -np.inf), 3)
    assert_agree(
        np.asarray(reference.attention(q, k, v, causal="bottom_right")), reference.attention(q, k, v, mask=mask)
    )


def test_matmul_passes_float32_accumulation_and_fails_float16_accumulation():
    a, b = normal((2, 8, 2048), (2048, 8))
    products = a[..., None].astype(np.float32) * b
    expected = reference.matmul(a, b)
    pyhip.assert_close(products.cumsum(2)[:, :, -1].astype(np.float16), expected)
    pyhip.assert_close(products.cumsum(2)[:, :, -1], expected)
    assert not pyhip.compare(products.cumsum(2, np.float16)[:, :, -1], expected)


def test_a_product_of_integers_is_exact():
    a = np.array([[2**31 - 1, 2**31 - 3]], np.int32)
    assert reference.matmul(a, a.T).values.tolist() == [[(2**31 - 1) ** 2 + (2**31 - 3) ** 2]]


@pytest.mark.parametrize("shapes", [[(7,)], [(5, 7), (7,)], [(2, 3, 7), (3, 7), (3, 7)], [(3, 7), (3, 7)]])
def test_the_norms_follow_their_definitions(shapes):
    arrays = normal(*shapes, dtype="float64")
    x, scale, bias = (*arrays, *[np.ones(7), 0][len(arrays) - 1 :])
    axes = tuple(range(-scale.ndim, 0))
    for function, centred in ((reference.layernorm, x - x.mean(axes, keepdims=True)), (reference.rmsnorm, x)):
        expected = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-3) * scale + bias
        assert_agree(function(*arrays, epsilon=1e-3).values, expected)


def test_a_result_lies_on_the_device_if_any_input_does():
    x, scale = normal((6, 40), (20,))
    on_device = reference.layernorm(pyhip.to_device(x)[::-1, ::2], scale)
    assert isinstance(on_device.values, pyhip.DeviceArray)
    assert_agree(on_device.to_numpy(), reference.layernorm(x[::-1, ::2], scale))


def test_a_given_tolerance_overrides_the_results_own():
    (x,) = normal((4, 50))
    expected = reference.rmsnorm(x)
    rounded = expected.values.astype(np.float16)
    assert pyhip.compare(rounded, expected)
    assert not pyhip.compare(rounded, expected, rtol=1e-6, atol=0)


def test_a_nan_in_one_row_does_not_loosen_the_others():
    (x,) = normal((4, 50))
    x[0, 0] = np.nan
    expected = reference.layernorm(x)
    assert pyhip.compare(expected.values.astype(np.float16), expected)
    assert not pyhip.compare((expected.values * 1.01).astype(np.float16), expected)


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(pyhip.ArgumentValueError, match="4 columns, but .* 3 rows"):
        reference.matmul(*normal((2, 4), (3, 2)))


def test_a_repeated_call_follows_its_new_values_layout_and_settings():
    rng = np.random.default_rng(0)
    for x in (*rng.normal(size=(2, 1, 1, 6, 6)), rng.normal(size=(1, 1, 6, 6)).swapaxes(2, 3)[..., ::-1]):
        for stride in (1, [2, 1], np.array([1, 2])):
            rows, columns = np.broadcast_to(stride, 2)
            result = pyhip.reference.conv(x, np.full((1, 1, 1, 1), 2.0), stride=stride)
            np.testing.assert_array_equal(result.to_numpy(), 2 * x[..., ::rows, ::columns])


def test_a_field_of_packed_records_is_refused():
    records = np.zeros((2, 2), [("value", "f4"), ("flag", "u1")])
    with pytest.raises(pyhip.Error, match="Pass its copy"):
        pyhip.reference.matmul(records["value"], np.ones((2, 2)))


@pytest.mark.parametrize("padding", [(1.0, 1.0), (True, True), slice(1)], ids=repr)
def test_a_wrong_setting_is_refused_after_an_equal_one_was_taken(padding):
    x, w = normal((1, 1, 4, 4), (1, 1, 2, 2))
    reference.conv(x, w, padding=(1, 1))
    with pytest.raises(pyhip.ArgumentTypeError, match="padding"):
        reference.conv(x, w, padding=padding)


def test_an_array_of_the_highest_rank_is_normalised():
    (x,) = normal((2,) * 7 + (5,), dtype="float64")
    for normalise, values in ((reference.layernorm, x - x.mean(-1, keepdims=True)), (reference.rmsnorm, x)):
        assert_agree(normalise(x).to_numpy(), values / np.sqrt(np.square(values).mean(-1, keepdims=True) + 1e-5))
