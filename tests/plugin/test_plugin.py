import json
import re

import pytest


def outcomes(finished):
    lines = re.findall(r"^(PASSED|FAILED|ERROR) test_it.py::(\S+)", finished.stdout, re.MULTILINE)
    assert len(lines) == len({name for _, name in lines}), finished.stdout
    return {name: outcome for outcome, name in lines}


def test_unused_it_imports_no_numpy_starts_no_runtime_and_leaves_no_file(run_pytest, tmp_path):
    tests = """
        def test_first(): pass
        def test_second():
            assert "pyhip.pytest_plugin" in sys.modules
            assert not {"numpy", "sqlite3", "pyhip.runtime.device"} & set(sys.modules)
    """
    finished = run_pytest(tests, PYTHONDONTWRITEBYTECODE="1")
    assert finished.returncode == 0, finished.stdout
    assert "pyhip" not in finished.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pytest.ini", "test_it.py"]


def test_the_marker_skips_without_a_gpu(run_pytest, device):
    finished = run_pytest("@pytest.mark.pyhip_gpu\ndef test_gpu(): pass", PYHIP_PLATFORM=device.platform)
    assert ("1 passed" if device.is_gpu else "needs a GPU, but pyhip runs on") in finished.stdout


def test_bits_are_recorded_by_test_and_a_one_bit_change_fails_the_next_run(run_pytest):
    tests = """
        @pytest.mark.parametrize("n", [3, 64])
        def test_bits(pyhip_repro, n):
            y = pyhip.zeros(n, "int32")
            pyhip_repro(y[:2])
            y[-1] = int(os.environ["BIT"]) * (n == 64)
            pyhip_repro({"y": y}, inputs=[n])
            pyhip_repro.check(f"a key of its own {n}", n)
    """
    assert "there is no store" in run_pytest(tests, "--pyhip-repro=read-only", BIT="0").stdout
    assert "pyhip bits: 6 recorded" in run_pytest(tests, "-n2", BIT="0").stdout
    changed = run_pytest(tests, BIT="1")
    assert outcomes(changed) == {"test_bits[3]": "PASSED", "test_bits[64]": "FAILED"}
    assert 'output["y"] changed within [62:64]' in changed.stdout
    assert "pyhip bits: 5 matched, 1 updated" in run_pytest(tests, "--pyhip-repro=update", BIT="1").stdout


def test_workers_take_the_devices_in_turn_and_time_alone_on_theirs(run_pytest, tmp_path):
    tests = """
        def note(kind, device):
            start = time.monotonic()
            time.sleep(0.002 if kind == "timed" else 0.02)
            with open("log", "a") as log:
                print(kind, os.environ["PYTEST_XDIST_WORKER"], device.ordinal, start, time.monotonic(), file=log)

        @pytest.mark.parametrize("n", range(24))
        def test_work(pyhip_device, pyhip_bench, n):
            x = pyhip.zeros(2**16, "int32")
            assert x.device is pyhip_device
            if n % 4 == 0:
                pyhip_bench(lambda x: note("timed", x.device) or x.fill(1), x, nbytes=x.nbytes, timeout_s=0)
            note("plain", x.device)
    """
    finished = run_pytest(tests, "-n3", PYHIP_CPU_DEVICES="2")
    assert finished.returncode == 0, finished.stdout
    assert len(re.findall(r"test_work\[\d+\] +cold +[\d.]+ .s +spread .* GB/s", finished.stdout)) == 6
    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert {(worker, ordinal) for _, worker, ordinal, *_ in log} == {("gw0", "0"), ("gw1", "1"), ("gw2", "0")}
    for kind, worker, ordinal, start, stop in log:
        others = [row[3:] for row in log if row[1] != worker and row[2] == ordinal and kind == "timed"]
        assert all(float(end) < float(start) or float(stop) < float(begin) for begin, end in others)


TIMED = """
    @pytest.mark.parametrize("n", [1, 2])
    def test_fill(pyhip_bench, n):
        x = pyhip.zeros(2**16, "int32")
        pyhip_bench(pyhip.DeviceArray.fill, x, n, timeout_s=0)
        pyhip_bench(pyhip.DeviceArray.fill, x, n, timeout_s=0, cold=False, name="small")
"""


def test_timings_are_saved_and_compared_with_a_baseline(run_pytest, tmp_path):
    path = tmp_path / "timings.json"
    assert "saved 4 in" in run_pytest(TIMED, "-n1", "--pyhip-save-timings=timings.json").stdout
    document = json.loads(path.read_text())
    names = [(entry["name"].removeprefix("test_it.py::test_fill"), entry["cold"]) for entry in document["timings"]]
    assert names == [("[1]", True), ("[1] small", False), ("[2]", True), ("[2] small", False)]

    for entry, seconds in zip(document["timings"], (1e-12, 1e3, 1e3, 1e-12), strict=True):
        entry["median_s"] = seconds
    document["timings"][3]["device"] = "Another GPU"
    path.write_text(json.dumps(document, indent=2).replace("\n", "\r\n"), encoding="utf-8-sig")
    finished = run_pytest(TIMED, f"--pyhip-baseline={path}", "--pyhip-max-slowdown=10", f"--pyhip-save-timings={path}")
    assert outcomes(finished) == {"test_fill[1]": "FAILED", "test_fill[2]": "PASSED"}
    assert re.search(r"test_fill\[2\] +cold .* -100.0 % against the baseline", finished.stdout)
    assert re.search(r"test_fill\[2\] small +warm .* not in the baseline", finished.stdout)
    saved = json.loads(path.read_text())["timings"]
    assert len(saved) == 5
    assert all(document["timings"][n] in saved for n in (0, 1, 3))


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--pyhip-save-timings", '{"name": "my-package"}'),
        ("--pyhip-baseline", '{"format":"pyhip-timings","version":2}'),
    ],
)
def test_a_foreign_or_newer_file_of_timings_is_refused_and_left_untouched(run_pytest, tmp_path, option, text):
    (tmp_path / "file.json").write_text(text)
    finished = run_pytest(TIMED, f"{option}=file.json")
    assert finished.returncode == pytest.ExitCode.USAGE_ERROR
    assert "cannot read timings from" in finished.stdout
    assert (tmp_path / "file.json").read_text() == text


@pytest.mark.parametrize("options", [(), ("--pyhip-leaks",)])
def test_a_leak_fails_its_test_on_request(run_pytest, options):
    tests = """
        kept = []

        @pytest.fixture(scope="session")
        def shared(): return pyhip.zeros(99, "int8")

        def test_tidy(shared, pyhip_bench, pyhip_repro):
            cycle = [pyhip.zeros(2**16, "int8")]
            cycle.append(cycle)
            pyhip_bench(pyhip.DeviceArray.fill, cycle[0], 1, timeout_s=0)
            pyhip_repro(cycle[0])
            pyhip.reference.matmul(*[pyhip.zeros((4, 4), "float32")] * 2)

        def test_fails_holding_an_array():
            array = pyhip.zeros(5000, "int8")
            assert False

        def test_leaks(): kept.append(pyhip.zeros(1000, "int8"))

        @pytest.mark.pyhip_leaks
        def test_marked(): kept.append(pyhip.zeros(2000, "int8"))

        @pytest.mark.pyhip_leaks(False)
        def test_exempt(): kept.append(pyhip.zeros(3000, "int8"))
    """
    finished = run_pytest(tests, *options)
    failed = {name for name, outcome in outcomes(finished).items() if outcome != "PASSED"}
    assert failed == {"test_fails_holding_an_array", "test_marked", *["test_leaks"] * len(options)}, finished.stdout
    assert "(2000 bytes)" in finished.stdout


FAULTING = """
    def fault(device):
        if device.is_gpu:
            pyhip.compile("__global__ void poke(int* p) { *p = 1; }")["poke"].launch(1, 1, None)
            return

        def fail():  # As a GPU's driver does from then on.
            raise pyhip.DriverError("an illegal memory access was encountered", 700)
        device.api.synchronize = fail

    @pytest.fixture(scope="module")
    def resource(pyhip_device):
        yield
        pyhip_device.synchronize()

    def test_before(resource): pyhip.synchronize()
    def test_culprit(resource, pyhip_device): fault(pyhip_device)
    def test_after(resource): pyhip.synchronize()
"""


@pytest.fixture
def platform_that_survives(device):
    """AMD's runtime ends the process at a fault."""
    return "nvidia" if device.platform == "nvidia" else "cpu"


def test_after_a_fault_the_rest_is_skipped_and_names_the_culprit(run_pytest, platform_that_survives):
    finished = run_pytest(FAULTING, PYHIP_PLATFORM=platform_that_survives)
    assert outcomes(finished) == {"test_before": "PASSED", "test_culprit": "FAILED"}
    assert "illegal memory access" in finished.stdout
    assert "test_it.py::test_culprit lost the device" in finished.stdout


def test_after_a_fault_under_xdist_the_rest_runs_on_a_new_worker(run_pytest, platform_that_survives, tmp_path):
    finished = run_pytest(FAULTING, "-n1", "--junitxml=report.xml", PYHIP_PLATFORM=platform_that_survives)
    assert outcomes(finished) == {"test_before": "PASSED", "test_culprit": "FAILED", "test_after": "PASSED"}
    assert "illegal memory access" in finished.stdout
    assert (tmp_path / "report.xml").read_text().count("<testcase ") == 3


def test_an_expected_fault_cannot_hide_that_the_rest_was_skipped(run_pytest):
    finished = run_pytest(FAULTING.replace("def test_culprit", "@pytest.mark.xfail\n    def test_culprit"))
    assert "1 passed, 1 skipped, 1 xfailed" in finished.stdout
    assert finished.returncode == pytest.ExitCode.TESTS_FAILED


def test_a_pytest_that_is_too_old_gets_a_warning_and_no_error(run_python):
    script = """
        import types, pytest
        pytest.__version__ = "6.2.5"
        del pytest.Config, pytest.Parser, pytest.version_tuple  # They came with version 7.
        from pyhip.pytest_plugin import pytest_configure
        pytest_configure(types.SimpleNamespace(addinivalue_line=print, issue_config_time_warning=print))
    """
    assert "need pytest 8 or later" in run_python(script).stdout
