"""Each call of the runtime fails in turn, runs out of memory, and is interrupted."""

import os
import subprocess

import pytest

from pyhip.runtime.native import CPU_RUNTIME
from tests.faults import spoiling
from tests.faults.scenarios import SCENARIOS


@pytest.fixture(scope="module")
def behind_proxy(run_python, tmp_path_factory):
    """Prints the items of an expression, in a process whose runtime is the proxy."""
    proxy = tmp_path_factory.mktemp("proxy") / "proxy.so"
    compiling = [os.environ.get("CXX") or "g++", "-shared", "-fPIC", "-xc++", "-", "-xnone", "-o", proxy]
    linking = ["-Wl,--no-as-needed", CPU_RUNTIME, f"-Wl,-rpath,{CPU_RUNTIME.parent}"]
    subprocess.run([*compiling, *linking], input=spoiling.proxy_source(), text=True, check=True)
    settings = {"PYHIP_PLATFORM": "cpu", "PYHIP_DEVICE_CACHE_BYTES": 4096, "OPENBLAS_NUM_THREADS": 1}

    def lines(expression):
        script = f"from tests.faults.spoiling import *\nfor line in {expression}: print(line, flush=True)"
        return run_python(script, PYHIP_LIBRARY=proxy, **settings).stdout.splitlines()

    return lines


def test_the_scenarios_make_every_call_of_the_table(behind_proxy):
    assert behind_proxy("symbols_in_use()") == spoiling.SYMBOLS


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_spoilt_call_is_reported_and_leaks_nothing_and_the_next_attempt_works(behind_proxy, scenario):
    problems = behind_proxy(f"problems_of({scenario!r})")
    assert not problems, "\n".join(problems)


def test_ctrl_c_between_two_calls_leaks_nothing_and_releases_nothing_twice(behind_proxy):
    problems = behind_proxy("problems_between_calls()")
    assert not problems, "\n".join(problems)
