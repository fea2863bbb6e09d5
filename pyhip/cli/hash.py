"""`pyhip hash`. Its status is 1 if it was given two files and they differ."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyhip.cli.progress import Progress
from pyhip.errors import ArgumentValueError
from pyhip.hashing import Digest
from pyhip.runtime.elements import dtype_name, to_dtype
from pyhip.runtime.shapes import Shape
from pyhip.tensor_files.formats import list_tensors
from pyhip.tensor_files.streaming import hash_stored
from pyhip.units import format_bytes

Digests = dict[str, Digest]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help=".npy, .npz, .safetensors, or else raw")
    parser.add_argument("--dtype", default="uint8", help="the element type of raw files (default: uint8)")
    parser.add_argument("--shape", help="the shape of raw files, such as 1024,768 or 8,-1 (default: flat)")


def _parse_shape(text: str) -> Shape:
    try:
        return tuple(int(size) for size in text.strip("()[] ").replace("x", ",").replace(",", " ").split())
    except ValueError:
        raise ArgumentValueError(f"--shape takes sizes such as 1024,768, not {text!r}") from None


def _shown(text: object) -> str:
    """A name from a file must not break a line or steer the terminal."""
    return str(text) if str(text).isprintable() else ascii(str(text))


def _form(digest: Digest) -> str:
    return f"{dtype_name(digest.dtype)}{list(digest.shape)}"


def _differences(paths: list[Path], first: Digests, second: Digests) -> Iterator[tuple[str, str]]:
    """The name of each tensor that differs, and how."""
    if len(first) == len(second) == 1 and "" in (*first, *second):  # A nameless tensor stands for the only other one.
        name = max(*first, *second)
        first, second = ({name: next(iter(side.values()))} for side in (first, second))
    for name in first | second:
        if name not in first or name not in second:
            yield name, f"is only in {paths[name in second]}"
        elif _form(first[name]) != _form(second[name]):
            same_bits = (first[name].real, first[name].imag) == (second[name].real, second[name].imag)
            yield name, f"is {_form(first[name])} against {_form(second[name])}{', with the same bits' * same_bits}"
        elif first[name] != second[name]:
            yield name, "has other bits"


def _as_json(path: Path, digests: Digests) -> dict[str, Any]:
    # The sums are text, because many readers of JSON round integers of 64 bits.
    tensors = [
        {
            "name": name,
            "dtype": dtype_name(digest.dtype),
            "shape": digest.shape,
            "real": f"{digest.real:016x}",
            "imag": f"{digest.imag:016x}",
        }
        for name, digest in digests.items()
    ]
    return {"path": str(path), "tensors": tensors}


def _hash_files(arguments: argparse.Namespace) -> list[Digests]:
    raw_dtype, raw_shape = to_dtype(arguments.dtype), _parse_shape(arguments.shape) if arguments.shape else None
    if arguments.dtype.startswith(">"):
        raw_dtype = raw_dtype.newbyteorder()
    # Every header is read first, so that a bad file is refused before a long wait.
    sizes = (tensor.nbytes for path in arguments.files for tensor in list_tensors(path, raw_dtype, raw_shape))
    progress, files = Progress(sum(sizes), format_bytes), []
    for path in arguments.files:
        digests = {}
        for tensor in list_tensors(path, raw_dtype, raw_shape):
            with progress:
                digests[tensor.name] = digest = hash_stored(tensor, progress.add)
            if not arguments.json:
                print(f"{_shown(digest)}  {_shown(path)}  {_shown(tensor.name)}".rstrip())
        files.append(digests)
    return files


def run(arguments: argparse.Namespace) -> int:
    paths, files = arguments.files, _hash_files(arguments)
    is_pair = len(files) == 2
    differences = dict(_differences(paths, *files)) if is_pair else {}
    if arguments.json:
        report: dict[str, Any] = {"files": list(map(_as_json, paths, files))}
        if is_pair:
            report["differences"] = [{"name": name, "how": how} for name, how in differences.items()]
        print(json.dumps(report, indent=2))
    elif is_pair:
        for name, how in differences.items():
            print(f"differs: {_shown(name) or 'the tensor'} {_shown(how)}")
        print(f"the files differ in {len(differences):,} of their tensors" if differences else "all tensors are equal")
    return int(bool(differences))
