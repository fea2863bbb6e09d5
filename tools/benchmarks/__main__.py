import importlib
import pkgutil
import subprocess
import sys

import pyhip
from tools import benchmarks
from tools.benchmarks.harness import Table

JOBS = [
    job.name for job in pkgutil.iter_modules(benchmarks.__path__) if job.name not in ("__main__", "harness", "survey")
]


def main(jobs: list[str]) -> int:
    if unknown := sorted(set(jobs) - set(JOBS)):
        sys.exit(f"there is no benchmark {unknown[0]!r}. Choose from: {' '.join(JOBS)}")
    if len(jobs) != 1:
        # A process each, because a profiler or a peer's memory pool changes the timings of whatever follows it.
        return max(subprocess.run([sys.executable, "-m", benchmarks.__name__, job]).returncode for job in jobs or JOBS)
    print(f"\n## {jobs[0]}, on {pyhip.device()}", flush=True)
    importlib.import_module(f"{benchmarks.__name__}.{jobs[0]}").run(Table())
    return 0


sys.exit(main(sys.argv[1:]))
