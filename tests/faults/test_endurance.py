"""A short form of the endurance benchmark."""

import pytest


@pytest.mark.parametrize(
    ("job", "cycles"),
    [
        ("launches", 4000),
        ("streams_and_events", 1600),
        ("modules", 48),
        ("shapes", 1600),
        ("types", 1600),
        ("graphs", 64),
        ("timings", 24),
    ],
)
def test_cycles_from_many_threads_come_to_add_no_memory_and_no_files(run_python, job, cycles):
    """Caches may take some rounds to fill, but a leak grows in every round."""
    script = f"""
        import pyhip
        from tools.benchmarks.endurance import Jobs, growths
        for grown in growths(Jobs().{job}, [{cycles}] * 40):
            # The driver of a GPU also counts the memory of the tests that run beside this one.
            counts = grown.array_bytes, grown.files, grown.threads, 0 if pyhip.device().is_gpu else grown.device_bytes
            if max(counts) <= 0 and grown.python_blocks < {cycles} and grown.heap_bytes < 4096 + 32 * {cycles}:
                break
        else:
            raise SystemExit(str(grown))
    """
    run_python(script, PYHIP_DEVICE_CACHE_BYTES=4096)
