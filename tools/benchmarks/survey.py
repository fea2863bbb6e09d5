"""A grid of many cases, each timed beside its fastest peer. It prints as the tables of docs/figures.md."""

import statistics
from collections.abc import Callable

from pyhip.units import format_seconds
from tools.benchmarks.harness import on_gpu, once_seconds

_ROUND_S, _SPINNING_S, _LONG_CALL_S = 3e-3, 0.02, 0.2
Job = Callable[[], object]


def seconds_of(*jobs: Job) -> list[float]:
    """The jobs take turns. Short ones are repeated within a turn, and long ones count once."""
    warm = [[once_seconds(job) for _ in range(2)][1] for job in jobs]
    if max(warm) > _LONG_CALL_S:
        return warm
    calls, rounds = [max(1, int(_ROUND_S / seconds)) for seconds in warm], 5 if max(warm) < 10 * _ROUND_S else 3

    def turn(job: Job, count: int) -> float:
        # Whoever came before has cooled the caches, and on the host may have left threads spinning.
        settled_s = 0 if on_gpu() else _SPINNING_S
        while settled_s >= 0:
            settled_s -= count * once_seconds(job, count)
        return once_seconds(job, count)

    samples = [list(map(turn, jobs, calls)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


class Survey:
    def __init__(self, *columns: str) -> None:
        self._ratios: dict[str, list[float]] = {column: [] for column in columns}
        print(f"\n| Case | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")

    def row(self, case: str, races: dict[str, Callable[[], tuple[Job, ...]]]) -> None:
        """Each race gives our way to do the job, and then those of the peers. A loss is printed in bold."""
        cells = dict.fromkeys(self._ratios, "")
        for column, prepare in races.items():
            ours, *theirs = seconds_of(*prepare())
            cells[column] = format_seconds(ours)
            if theirs:
                self._ratios[column].append(ratio := min(theirs) / ours)
                shown = f"{ratio:.1g}×" if ratio < 0.01 else f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"
                cells[column] += f", {shown}" if round(ratio, 2) >= 1 else f", **{shown}**"
        print(f"| {case} | {' | '.join(cells.values())} |", flush=True)

    def finish(self) -> None:
        means = (f"{statistics.geometric_mean(ratios):.2f}×" if ratios else "" for ratios in self._ratios.values())
        print(f"| Geometric mean | {' | '.join(means)} |", flush=True)
