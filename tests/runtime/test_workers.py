"""The CPU platform's threads, on more cores than the machine may have."""

import os
import subprocess

import pytest

CORES = 13
PRETENDING = f"""
#include <sched.h>
extern "C" int sched_getaffinity(pid_t, size_t size, cpu_set_t* allowed) noexcept {{
  CPU_ZERO_S(size, allowed);
  for (int core = 0; core < {CORES}; ++core) CPU_SET_S(core, size, allowed);
  return 0;
}}
"""
KERNELS = """
__global__ void meet(unsigned* arrived) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) {}
}
__global__ void take_turns(unsigned* turn) {
  while (atomicAdd(turn, 0) < blockIdx.x) {}
  atomicAdd(turn, 1);
}
"""


@pytest.fixture(scope="module")
def on_many_cores(run_python, tmp_path_factory):
    library = tmp_path_factory.mktemp("cores") / "cores.so"
    command = [os.environ.get("CXX") or "g++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(command, input=PRETENDING, text=True, check=True)
    settings = {"LD_PRELOAD": library, "PYHIP_PLATFORM": "cpu", "OPENBLAS_NUM_THREADS": 1}
    return lambda script: run_python(script, **settings).stdout.split()


def test_blocks_may_wait_for_an_earlier_one_or_for_one_on_each_core(on_many_cores):
    script = f"""
        import time, pyhip
        module = pyhip.compile({KERNELS!r})
        for name, blocks in (("meet", 2), ("meet", {CORES}), ("meet", 5), ("meet", {CORES}), ("take_turns", 40)):
            time.sleep(0.01)  # The workers fall asleep.
            module[name].launch(blocks, 1, count := pyhip.zeros(1, "u4"))
            print(count.to_numpy()[0])
    """
    assert on_many_cores(script) == ["2", str(CORES), "5", str(CORES), "40"]


def test_each_block_of_a_built_in_kernel_runs_once_however_many_there_are(on_many_cores):
    script = """
        import numpy, pyhip
        from pyhip.graph import GraphBuilder, create_executor
        for size in range(30_000, 1_000_000, 9_001):
            builder, values = GraphBuilder(dtype="float64"), numpy.zeros(size)
            x = builder.input((size,))
            y = builder.pointwise("add", x, 1.0)
            create_executor("cpu").execute(builder.build(), {x.uid: values, y.uid: values})
            print(values.min(), values.max())
    """
    assert set(on_many_cores(script)) == {"1.0"}
