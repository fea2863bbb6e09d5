import numpy as np
import pytest

import pyhip


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bits.sqlite"


@pytest.fixture
def store(path):
    with pyhip.ReproStore(path) as store:
        yield store


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def flipped(array, *indices):
    changed = array.copy()
    for index in indices:
        changed.view(np.uint32)[index] ^= 1
    return changed


def failure(store, *arguments):
    with pytest.raises(AssertionError) as caught:
        store.check(*arguments)
    assert isinstance(caught.value, pyhip.Error)
    return str(caught.value)


def test_the_first_check_records_and_a_later_run_matches(path):
    with pyhip.ReproStore(path) as store:
        assert store.check("k", pyhip.to_device(ramp(9, 7)), inputs=(ramp(4), 2.0)) == "recorded"
    with pyhip.ReproStore(path) as store:
        assert store.check("k", np.asfortranarray(ramp(9, 7)), inputs=(pyhip.to_device(ramp(4)), 2.0)) == "matched"


def test_a_failure_keeps_the_record(store):
    store.check("k", ramp(8))
    failure(store, "k", flipped(ramp(8), 3))
    assert store.check("k", ramp(8)) == "matched"
    assert len(store.history("k")) == 1


@pytest.mark.parametrize(
    ("output", "inputs", "summary"),
    [
        (1, 0, "the output of 'k' changed, for the same input"),
        (1, 1, "the input of 'k' changed, and so did its output"),
        (0, 1, "the input of 'k' changed, though its output did not"),
    ],
)
def test_a_failure_says_whether_the_input_or_the_output_changed(store, output, inputs, summary):
    store.check("k", ramp(4), [ramp(2), ramp(3)])
    text = failure(store, "k", ramp(4) + output, [ramp(2), ramp(3) + inputs])
    assert text.startswith(summary)
    assert ("inputs[1] changed" in text, "inputs[0]" in text) == (inputs, False)


def test_a_failure_names_each_output_that_changed_came_or_went(store):
    store.check("k", {"y": ramp(4), "mean": ramp(2), "old": ramp(1)})
    text = failure(store, "k", {"new": ramp(1), "mean": flipped(ramp(2), 1), "y": ramp(4)})
    for line in ('output["mean"] changed within [1:2]', 'output["new"] is new', 'output["old"] is missing'):
        assert line in text
    assert '"y"' not in text


@pytest.mark.parametrize(
    ("shape", "indices", "region"),
    [
        ((1024,), [100], "[96:128]"),
        ((1024,), [0, 40, 1023], "[0:64 and 992:1024]"),
        ((256, 64), [(130, 5)], "[128:144, 4:8]"),
        ((256, 64), [(255, slice(None))], "[240:256, :]"),
        ((3, 1, 101), [(2, 0, 100)], "[2:3, :, 94:101]"),
    ],
)
def test_a_failure_names_the_region(store, shape, indices, region):
    store.check("k", pyhip.to_device(ramp(*shape)))
    assert f"within {region} " in failure(store, "k", pyhip.to_device(flipped(ramp(*shape), *indices)))


@pytest.mark.parametrize("other", [ramp(6).reshape(2, 3), ramp(6).view(np.int32)])
def test_the_same_bits_in_another_shape_or_type_fail(store, other):
    store.check("k", ramp(6))
    assert "was float32[6], and is now" in failure(store, "k", other)


@pytest.mark.parametrize("value", [np.float32(1), [1.0, 2.0], np.ones(3, np.complex64), np.ones((0, 3))])
def test_numbers_and_odd_arrays_are_checked_too(store, value):
    assert [store.check("k", value) for _ in range(2)] == ["recorded", "matched"]
    failure(store, "k", np.multiply(value, 1j))


def test_the_summed_digests_of_shards_match_the_whole(store):
    store.check("k", ramp(8))
    assert store.check("k", sum(pyhip.hash_buffer(ramp(8)[n : n + 4], offset=n, shape=8) for n in (0, 4))) == "matched"


def test_a_new_runtime_is_compared_with_the_earlier_record(path, device, monkeypatch):
    pyhip.ReproStore(path, version="1.0").check("k", ramp(4))
    earlier = device.driver.version
    monkeypatch.setattr(type(device.driver), "version", "99.1")
    store = pyhip.ReproStore(path, version="1.1")
    assert store.check("k", ramp(4)) == "matched"
    assert f"runtime went from '{earlier}' to '99.1', and version went from '1.0' to '1.1'" in failure(
        store, "k", -ramp(4)
    )


def test_each_model_of_device_has_its_own_record(store, device, monkeypatch):
    store.check("k", ramp(4))
    with monkeypatch.context() as patch:
        patch.setattr(device, "name", "Another model of the same architecture")
        assert store.check("k", -ramp(4)) == "recorded"
    assert store.check("k", ramp(4)) == "matched"


def test_read_only_mode_fails_a_missing_record_and_writes_nothing(path):
    with pytest.raises(AssertionError, match="there is no store"):
        pyhip.ReproStore(path, "read-only")
    with pyhip.ReproStore(path) as store:
        store.check("k", ramp(4))
    before = path.read_bytes()
    with pyhip.ReproStore(path, "read-only") as store:
        assert store.check("k", ramp(4)) == "matched"
        assert "has no record of 'other'" in failure(store, "other", ramp(4))
        assert "changed" in failure(store, "k", -ramp(4))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_an_update_becomes_the_record_and_keeps_the_old_one(path, store):
    store.check("k", ramp(4))
    with pyhip.ReproStore(path, "update") as updating:
        assert [updating.check("k", ramp(5)) for _ in range(2)] == ["updated", "matched"]
    assert store.check("k", ramp(5)) == "matched"
    assert [record.outputs["output"].shape for record in store.history("k")] == [(4,), (5,)]


def test_keys_and_names_are_data_whatever_they_hold(store):
    keys = ["", "a", "A", "a ", "a\0b", "a\0c", "1", "1.0", "%", "'; DROP TABLE records; --", "é", "e\u0301", "\udcff"]
    for verdict in ("recorded", "matched"):
        assert [store.check(key, {key: n}) for n, key in enumerate(keys)] == [verdict] * len(keys)


@pytest.mark.parametrize(
    "arguments", [(ramp(2), "k"), ("k" * 100_000, ramp(2)), ("k", None), ("k", {}), ("k", object()), ("k", {1.5: 1})]
)
def test_a_check_that_means_nothing_is_refused_and_records_nothing(store, arguments):
    with pytest.raises((pyhip.ArgumentTypeError, pyhip.ArgumentValueError)):
        store.check(*arguments)
    assert store.history("k") == []


def test_a_closed_store_refuses_checks(store):
    store.close()
    with pytest.raises(pyhip.ClosedError):
        store.check("k", ramp(2))


def test_a_list_of_integers_is_never_rounded(tmp_path):
    with pyhip.ReproStore(tmp_path / "bits.sqlite") as store:
        store.check("key", [2**63 + 1, -1])
        with pytest.raises(AssertionError, match=r"output\[0\] changed"):
            store.check("key", [2**63 + 2, -1])
