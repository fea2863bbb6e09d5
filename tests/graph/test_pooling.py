import numpy as np
import pytest

from pyhip.graph import ops
from tests.graph.harness import Trial, assert_agree, both_executors


@both_executors
@pytest.mark.parametrize(("mode", "fold"), [("maxpool", np.max), ("avgpool_include_padding", np.mean)])
@pytest.mark.parametrize(
    ("image", "window", "stride", "padding"),
    [
        ((9, 11), (9, 11), (1, 1), 0),
        ((17, 20), (7, 8), (3, 4), 0),
        ((5, 9, 6), (3, 4, 5), (2, 5, 1), 0),
        ((12, 12), (7, 7), (7, 7), 2),
    ],
    ids=["global", "overlapping", "3-D", "overhanging"],
)
def test_large_windows(kind, mode, fold, image, window, stride, padding):
    trial, axes = Trial(kind), tuple(range(2, 2 + len(image)))
    x = trial.rng.uniform(1, 2, (2, 3, *image))
    (y,) = trial.outputs(trial.builder.pool(mode, trial.input(x), window, stride=stride, post_padding=padding))
    padded = np.pad(x, [(0, 0)] * 2 + [(0, padding)] * len(image))
    windows = np.lib.stride_tricks.sliding_window_view(padded, window, axes)
    windows = windows[(slice(None), slice(None), *(slice(None, None, step) for step in stride))]
    assert_agree(y, fold(windows, tuple(axis + len(image) for axis in axes)))


@both_executors
@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("padding_mode", ["neg_inf_pad", "zero_pad"])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("dims", "stride"), [((1, 1, 9001), 2), ((2, 1, 41, 203), 1), ((3, 5, 37, 150), 2), ((2, 3, 4, 5, 6), 1)]
)
def test_long_rows_give_the_maximum_its_place_and_the_mean(kind, dense, padding_mode, ties, dims, stride):
    x, spatial = np.random.default_rng(0).normal(size=dims), len(dims) - 2
    if ties:  # With each other, and with the padding.
        x = np.random.default_rng(0).choice([-np.inf, -1, -1, -1, -0.0, 0], dims)
    sliding = {"window": (3,) * spatial, "stride": (stride,) * spatial}
    sliding |= {"pre_padding": (2,) * spatial, "post_padding": (1,) * spatial}

    def windows(values, filler):
        padded = np.pad(values, [(0, 0)] * 2 + [(2, 1)] * spatial, constant_values=filler)
        every = np.lib.stride_tricks.sliding_window_view(padded, sliding["window"], range(2, len(dims)))
        every = every[(slice(None),) * 2 + (slice(None, None, stride),) * spatial]
        return every.reshape(*every.shape[: len(dims)], -1)

    def pool(**fields):
        return Trial(kind, 0, dense).results(ops.ResampleFwdAttributes, x=x, **sliding, **fields)

    taps = windows(x, 0 if padding_mode == "zero_pad" else -np.inf)
    places = windows(np.broadcast_to(np.arange(x[0, 0].size).reshape(dims[2:]), dims), -1)
    largest = pool(resample_mode="maxpool", padding_mode=padding_mode, also=["index"])
    if ties and padding_mode == "neg_inf_pad":  # Such padding loses even to a tap of minus infinity.
        taps = np.where(places < 0, np.nan, taps)
    first = np.argmax(taps == np.nanmax(taps, -1, keepdims=True), -1)[..., None]
    for y in (largest["y"], pool(resample_mode="maxpool", padding_mode=padding_mode)["y"]):
        assert y.tobytes() == np.take_along_axis(taps, first, -1).tobytes()
    np.testing.assert_array_equal(largest["index"], np.take_along_axis(places, first, -1)[..., 0])
    assert_agree(pool(resample_mode="avgpool_exclude_padding")["y"], np.nanmean(windows(x, np.nan), -1))
