"""Limits and lack of memory, in processes whose address space and processor time are capped."""

import json
import re
import textwrap

import pytest

from pyhip import cli
from tests.faults.limits import LIMITS

# 256 MiB more than a warm process has, and 20 s where a refusal takes milliseconds. The CPU is the platform, because
# the runtimes of GPUs reserve terabytes of addresses.
CAPPED = """
import json, os, resource, numpy as np, pyhip
from tests.faults.limits import KERNEL, LIMITS
pyhip.compile(KERNEL)["k"].launch(9999, 1)
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, -1))
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + 20, -1))

def outcome(attempt):
    try:
        attempt()
    except Exception as error:
        return f"{isinstance(error, pyhip.Error)} {isinstance(error, MemoryError)} {error}"
    return "it was not refused"

def starved_and_with_room(attempt, spare_bytes):
    ballast = []
    while outcome(lambda: ballast.append(np.empty(2**18, "u1"))) == "it was not refused":
        pass
    del ballast[-spare_bytes // 2**18 :]
    starved = outcome(attempt)
    del ballast
    return json.dumps([starved, outcome(attempt)])
"""


@pytest.fixture(scope="module")
def run_capped(run_python):
    # Each thread that allocates would otherwise reserve 64 MiB of addresses, at a moment of its own.
    settings = {"PYHIP_PLATFORM": "cpu", "MALLOC_ARENA_MAX": 1, "OPENBLAS_NUM_THREADS": 1}
    return lambda script: json.loads(run_python(CAPPED + textwrap.dedent(script), **settings).stdout)


@pytest.fixture(scope="module")
def refusals(run_capped, tmp_path_factory):
    return run_capped(f"""
        os.chdir({str(tmp_path_factory.mktemp("limits"))!r})
        print(json.dumps({{name: outcome(attempt) for name, (attempt, _) in LIMITS.items()}}))
    """)


@pytest.mark.parametrize("limit", LIMITS)
def test_an_input_past_a_limit_is_refused_before_it_costs_memory_or_time(refusals, limit):
    assert re.match(f"True .*{LIMITS[limit][1]}", refusals[limit])


def test_each_feature_that_runs_out_of_memory_says_so_leaks_nothing_and_works_once_there_is_room(run_capped):
    outcomes = run_capped("""
        os.environ["PYHIP_DEVICE_CACHE_BYTES"], size = "4096", 2**23
        one = pyhip.full(1, 1, "f4")
        wide, host = one.broadcast_to(size), np.broadcast_to(np.float32(1), size)
        attempts = {
            "copy": wide.copy,
            "upload": lambda: pyhip.to_device(host),
            "download": wide.to_numpy,
            "pinned": lambda: pyhip.pinned_empty(size, "f4"),
            "rotating": lambda: pyhip.RotatingBuffer(one, 4 * size),
            "queue": lambda: pyhip.WaveQueue(size // 4),
            "bench": lambda: pyhip.bench(lambda x: x[0].fill(2), pyhip.empty(size // 3, "f4"), timeout_s=0),
            "determinism": lambda: pyhip.check_determinism(lambda x: 0, pyhip.empty(size // 3, "f4"), runs=2),
            "reference": lambda: pyhip.reference.rmsnorm(wide[: size // 2].reshape(-1, 4), wide[:4]),
        }
        # An import needs addresses too, and so does unpacking a kernel.
        pyhip.check_determinism, pyhip.bench, pyhip.reference.rmsnorm(wide[: 2**16].reshape(-1, 4), wide[:4])
        device, outcomes = pyhip.device(), {}
        for name, attempt in attempts.items():
            device.trim()
            before, ballast = device.allocated_bytes, []
            while outcome(lambda: ballast.append(np.empty(2**22, "u1"))) == "it was not refused":
                pass
            del ballast[:3]
            starved = outcome(attempt)
            del ballast
            outcomes[name] = starved, outcome(attempt), device.allocated_bytes - before
        print(json.dumps(outcomes))
    """)
    for name, (starved, with_room, kept_bytes) in outcomes.items():
        # NumPy's own error names the size and the shape that it could not allocate.
        assert re.match(r"(True True .*(out of memory|cannot pin)|False True Unable to allocate)", starved), name
        assert with_room == "it was not refused", name
        assert kept_bytes < 1024, name  # A plan keeps its constants.


def test_a_command_that_runs_out_of_memory_says_so_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr("pyhip.cli.hash.list_tensors", lambda *arguments: bytes(2**60))
    assert cli.main(["hash", "any"]) == 2
    assert capsys.readouterr().err == "pyhip hash: the host is out of memory. Free some, or raise its limit.\n"


def test_a_module_that_finds_no_room_is_out_of_memory_and_not_damaged(run_capped):
    starved, with_room = run_capped("""
        from pyhip.runtime.builtins import built_code
        code = built_code("cpu", "map")
        pyhip.load(built_code("cpu", "timer"))
        print(starved_and_with_room(lambda: pyhip.load(code), 2**18))
    """)
    assert re.match("True True hipModuleLoadData failed: out of memory", starved)
    assert with_room == "it was not refused"


def test_a_built_in_kernel_that_cannot_be_unpacked_says_so_and_loads_once_there_is_room(run_capped):
    starved, with_room = run_capped("""
        pyhip.hash_buffer, pyhip.compare([1.0], [1.0])
        print(starved_and_with_room(lambda: pyhip.hash_buffer([1.0]), 2**19))
    """)
    assert re.match("True True the host is out of memory to unpack pyhip's hash kernels", starved)
    assert with_room == "it was not refused"
