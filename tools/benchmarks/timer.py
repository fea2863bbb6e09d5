"""The timer's cold figure against NVIDIA's profiler, and its wall time against Triton's do_bench."""

import statistics

import pyhip
from pyhip.runtime.shapes import ceil_div
from pyhip.units import format_bytes
from tools.benchmarks.harness import Table, once_seconds, peer
from tools.benchmarks.launch import SAXPY

SIZES = (2**10, 2**16, 2**18, 700_032, 2**21, 2**23, 2**25, 2**28)


def bind(kernel: pyhip.Kernel, pair: pyhip.DeviceArray) -> pyhip.BoundLaunch:
    threads = pair.shape[1] * 4 // kernel.parameters[0].size
    return kernel.bind(ceil_div(threads, 256), 256, *pair, 1e-3, threads)


def profiled_microseconds(torch, kernel: pyhip.Kernel, n: int) -> float:
    """The median duration that CUPTI records while the kernel goes round arrays that are in no cache."""
    launches = [bind(kernel, pair) for pair in pyhip.full((max(2, min(400, 2**27 // n)), 2, n), 0.37, "float32")]
    pyhip.hash_buffer(pyhip.zeros(2 * kernel.device.cache_bytes, "uint8"))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        for launch in launches * (4 if len(launches) < 20 else 1):
            launch()
        pyhip.synchronize()
    return statistics.median(event.device_time for event in profile.events() if event.name == kernel.name)


def both_timers(testing, launch: pyhip.BoundLaunch) -> tuple[pyhip.Timing, float, float, float]:
    """Each timer's result, and then each one's wall time."""
    results = []
    ours_s = once_seconds(lambda: results.append(pyhip.bench(launch)))
    theirs_s = once_seconds(lambda: results.append(testing.do_bench(launch, return_mode="median")))
    return *results, ours_s, theirs_s


def run(table: Table) -> None:
    if pyhip.device().platform != "nvidia" or not (torch := peer("torch")) or not (testing := peer("triton.testing")):
        print("(needs an NVIDIA GPU, PyTorch and Triton)")
        return
    kernel = pyhip.compile(SAXPY)["saxpy4"]
    # The first size comes twice, since that round loads both timers' kernels.
    results = {n: both_timers(testing, bind(kernel, pyhip.full((2, n), 0.37, "float32"))) for n in (SIZES[0], *SIZES)}

    # The profiler comes last, because it changes the cost of every later launch.
    for n, (timing, do_bench_ms, ours_s, theirs_s) in results.items():
        ours, truth = timing.median_s * 1e6, profiled_microseconds(torch, kernel, n)
        verdict = "met" if abs(ours - truth) <= max(0.3, 0.03 * truth) else "MISSED"
        print(
            f"{kernel.name} of {format_bytes(8 * n)}: {ours:.2f} µs by {timing.method}, profiler {truth:.2f}, "
            f"do_bench {do_bench_ms * 1e3:.2f}; target within 0.3 µs or 3 %: {verdict}"
        )
        table.row("  wall time to measure it", "ms", ours_s * 1e3, "do_bench", theirs_s * 1e3, 4)
