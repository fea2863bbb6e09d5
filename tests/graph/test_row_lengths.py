"""Rows of each length around a vector and a run, with NaN on both sides so that reading too far would show."""

import numpy as np
import pytest

import pyhip
from pyhip.graph import GraphBuilder, create_executor
from tests.graph.harness import both_executors, run

pytestmark = [both_executors, pytest.mark.parametrize("dtype", ["float32", "float64"])]
LENGTHS = [2, 3, 15, 16, 17, 31, 32, 49, 127, 128, 129, 161, 1023, 1024, 1025, 2063]
ROWS, MARGIN = 67, 19


def on_rows_among_nans(kind, dtype, length, add_node):
    """The values of the rows, and the node's result. That has margins too, which must stay as they are."""
    builder, place = GraphBuilder(dtype=dtype), pyhip.to_device if kind == "gpu" else np.asarray
    source = builder.input((ROWS, length), strides=(length + 2 * MARGIN, 1))
    result = add_node(builder, source)
    rows, columns = result.dims
    builder.output(result, strides=(columns + 2 * MARGIN, 1))
    values = np.random.default_rng(length).integers(-99, 99, (ROWS, length)).astype(dtype)
    given = place(np.pad(values, [(0, 0), (MARGIN, MARGIN)], constant_values=np.nan))
    written = place(np.full((rows, columns + 2 * MARGIN), np.nan, dtype))
    graph, inside = builder.build(), np.s_[:, MARGIN:-MARGIN]
    buffers = {tensor.uid: place(np.full(tensor.dims, 2, dtype)) for tensor in graph.inputs}
    create_executor(kind).execute(graph, buffers | {source.uid: given[inside], result.uid: written[inside]})
    written = written.to_numpy() if kind == "gpu" else written
    assert np.isnan(written).sum() == rows * 2 * MARGIN
    return values.astype(np.float64), written[inside]


@pytest.mark.parametrize(("mode", "fold"), [("add", np.sum), ("max", np.max)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_fold_takes_each_element_once(kind, dtype, mode, fold, axis):
    for length in LENGTHS:
        x, y = on_rows_among_nans(kind, dtype, length, lambda builder, x: builder.reduce(mode, x, [axis]))
        np.testing.assert_array_equal(y, fold(x, axis, keepdims=True))


def test_a_row_that_repeats_is_added_to_each(kind, dtype):
    def add(builder, x):
        return builder.pointwise("add", x, builder.input((1, x.dims[1])))

    for length in LENGTHS:
        x, y = on_rows_among_nans(kind, dtype, length, add)
        np.testing.assert_array_equal(y, x + 2)


def test_each_row_is_normalised_by_its_own_statistics(kind, dtype):
    def normalise(builder, x):
        return builder.layernorm(x, *(builder.input((1, x.dims[1])) for _ in range(2)), epsilon=2**-10)

    for length in LENGTHS:
        x, y = on_rows_among_nans(kind, dtype, length, normalise)
        expected = 2 * (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 2**-10) + 2
        np.testing.assert_allclose(y, expected, rtol=np.finfo(dtype).eps, atol=1e-13)


@pytest.mark.parametrize(("mode", "fold"), [("add", np.sum), ("amax", lambda x, axis: np.abs(x).max(axis))])
@pytest.mark.parametrize("step", [1, -1])
def test_rows_that_join_up_are_folded_apart(kind, dtype, mode, fold, step):
    for length in LENGTHS:
        builder = GraphBuilder(dtype=dtype)
        source = builder.input((ROWS, length), strides=(step * length, step))
        result = builder.reduce(mode, source, [1])
        x = np.random.default_rng(length).integers(-999, 999, source.dims)
        np.testing.assert_array_equal(run(kind, builder.build(), {source.uid: x})[result.uid][:, 0], fold(x, 1))
