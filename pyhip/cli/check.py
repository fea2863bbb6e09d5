"""`pyhip check`: runs hipDNN graphs on both executors, and prints a line for each."""

import argparse
import collections
import dataclasses
import json
import math
import sys
from pathlib import Path
from typing import Any, TextIO

from pyhip.cli.progress import Progress
from pyhip.graph import create_executor
from pyhip.graph.bundle import find_bundles
from pyhip.graph.check import Outcome, check

_SUMMARY_WORDS = {"pass": "passed", "fail": "failed", "error": "could not be run", "skip": "skipped"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a graph (JSON or FlatBuffer), a sweep, or a folder")
    parser.add_argument("--seed", type=int, help="seed of the generated inputs (default: the bundle's own, or 0)")
    parser.add_argument(
        "--write-golden", type=Path, metavar="DIR", help="save the inputs and results of each passing graph as a bundle"
    )


def _line(outcome: Outcome) -> str:
    words = f"{outcome.verdict.upper():<5} {outcome.name}"
    if outcome.worst_error is not None:
        times = ", ".join(f"{kind} {seconds * 1e3:.1f} ms" for kind, seconds in outcome.seconds.items())
        words += f"  worst error {outcome.worst_error:.2g} against {outcome.against}  ({times})"
    return "  ".join([words, *outcome.remarks])


def _show(text: str, file: TextIO) -> None:
    print(text.encode(errors="backslashreplace").decode(), file=file, flush=True)


def _as_json(outcome: Outcome) -> dict[str, Any]:
    # JSON has no infinity, which is the error of a NaN on one side.
    worst = None if outcome.worst_error is None else min(outcome.worst_error, math.nextafter(math.inf, 0))
    return {**dataclasses.asdict(outcome), "worst_error": worst}


def run(arguments: argparse.Namespace) -> int:
    bundles = find_bundles(arguments.paths)
    executors = {kind: create_executor(kind) for kind in ("cpu", "gpu")}
    log = sys.stderr if arguments.json else sys.stdout
    _show(f"gpu executor on {executors['gpu'].device}", log)
    outcomes: list[Outcome] = []
    progress = Progress(len(bundles), lambda count: f"{round(count, 1):,g} graphs")
    for bundle in bundles:
        with progress:
            if outcomes:  # Counted only now, so that the line stands while this graph runs.
                progress.add(1)
            outcomes.append(check(bundle, executors, seed=arguments.seed, write_golden=arguments.write_golden))
        _show(f"[{len(outcomes):>{len(str(len(bundles)))}}/{len(bundles)}] {_line(outcomes[-1])}", log)

    counts = collections.Counter[str](outcome.verdict for outcome in outcomes)
    _show(", ".join(f"{counts[verdict]} {words}" for verdict, words in _SUMMARY_WORDS.items() if counts[verdict]), log)
    ok = not (counts["fail"] or counts["error"])
    if arguments.json:
        report = {"ok": ok, "device": str(executors["gpu"].device), "graphs": list(map(_as_json, outcomes))}
        print(json.dumps(report, indent=2))
    return 0 if ok else 1
