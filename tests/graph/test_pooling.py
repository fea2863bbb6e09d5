import numpy as np
import pytest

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
