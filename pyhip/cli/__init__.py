"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments) -> status`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from pyhip import __version__
from pyhip.errors import Error

_COMMANDS = {
    "check": "run hipDNN graphs on both executors, and compare them with each other or with golden data",
    "devinfo": "show the devices, their caches and the runtime in use",
    "hash": "print the digests of the tensors in files, and for two files say which tensors differ",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else list(argv))
    except KeyboardInterrupt:  # Also while a command's modules are imported.
        return 128 + signal.SIGINT


def _run(words: list[str]) -> int:
    if words[:1] == ["hash"] and "numpy" not in sys.modules:
        # When NumPy loads, OpenBLAS's idle threads spin for a while, on cores that the hash needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parser = argparse.ArgumentParser(prog="pyhip", description="Check, reproduce and time HIP kernels.")
    parser.add_argument("--version", action="version", version=f"pyhip {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
        if words[:1] == [name]:  # The other commands' imports would only slow this one down.
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        print(f"pyhip {arguments.command}: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print(f"pyhip {arguments.command}: the host is out of memory. Free some, or raise its limit.", file=sys.stderr)
        return 2
    return status
