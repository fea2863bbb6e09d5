"""An input just past each limit that the manual states, with the words of its refusal. Each gets a scratch folder."""

import json
import struct
from pathlib import Path

import numpy as np

import pyhip
from pyhip.graph import Graph, GraphBuilder, create_executor
from pyhip.graph.sweep import cases_of
from pyhip.tensor_files.formats import list_tensors

KERNEL = "__global__ void k() {}"


def sparse_file(name, nbytes, start=b""):
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(nbytes)
    return Path(name)


def launch(grid, block, **options):
    pyhip.compile(KERNEL)["k"].launch(grid, block, **options)


def plan(add_node):
    builder = GraphBuilder()
    add_node(builder)
    create_executor("gpu").plan(builder.build())


def convolve(builder, rank, **settings):
    builder.conv(builder.input((1, 1, *[2] * rank)), builder.input((1, 1, *[2] * rank)), **settings)


def read_tensors(name, header_bytes, start):
    list_tensors(sparse_file(name, 2 * header_bytes, start), np.dtype("u1"), None)


LIMITS = {
    "source file": (lambda: pyhip.compile(sparse_file("k.hip", 2**26 + 1)), "limit of 64 MiB"),
    "endless source": (lambda: pyhip.compile(Path("/dev/zero")), "limit of 64 MiB"),
    "code object": (lambda: pyhip.load(sparse_file("k.co", 2**31 + 1)), "limit of 2 GiB"),
    "small code object": (lambda: pyhip.load(sparse_file("k.co", 100)), "not a code object"),
    "threads of an axis": (lambda: launch(2**30, 4), "4,294,967,295"),
    "threads of a block": (lambda: launch(1, 1025), "1,?024"),
    "shared memory": (lambda: launch(1, 1, shared_bytes=2**16 + 1), "65,?536"),
    "elements of a view": (lambda: pyhip.empty(1, "u1").broadcast_to((2**32, 2**31)), r"2\*\*63"),
    "elements of an array": (lambda: pyhip.empty((2**32, 2**31), "u1"), "out of memory"),
    "elements of a shard's whole": (lambda: pyhip.hash_buffer([1], offset=0, shape=2**63), r"2\*\*63"),
    "capacity of a queue": (lambda: pyhip.WaveQueue(2**30 + 1), "1,073,741,824"),
    "endless values for a queue": (lambda: pyhip.WaveQueue(9).extend(iter(int, 1)), "no room"),
    "key of a store": (lambda: pyhip.ReproStore("bits").check("k" * (2**16 + 1), 1), "65,536"),
    "safetensors header": (
        lambda: read_tensors("a.safetensors", 10**8 + 1, struct.pack("Q", 10**8 + 1)),
        "100,000,000",
    ),
    "npy header": (lambda: read_tensors("a.npy", 2**31, b"\x93NUMPY\2\0" + struct.pack("I", 2**31)), "1,048,576"),
    "graph file": (lambda: Graph.load(sparse_file("g.json", 2**26 + 1)), "limit of 64 MiB"),
    "endless graph": (lambda: Graph.load("/dev/zero"), "limit of 64 MiB"),
    "nodes": (lambda: Graph.from_json(json.dumps({"tensors": [], "nodes": [{}] * 10_001})), "10,000"),
    "tensors": (lambda: Graph.from_json(json.dumps({"tensors": [{}] * 100_001, "nodes": []})), "100,000"),
    "cases of a sweep": (lambda: cases_of({"version": 1, "cases": [{}] * 100_001}), "100,000"),
    "rank": (lambda: GraphBuilder().input((1,) * 9), r"\b8\b"),
    "elements of a tensor": (
        lambda: plan(lambda builder: builder.pointwise("neg", builder.input((2**48 + 1,)))),
        "281,474,976,710,656",
    ),
    "padding": (lambda: plan(lambda builder: convolve(builder, 1, padding=2**30 + 1)), "1,073,741,824"),
    "padded image": (lambda: plan(lambda builder: convolve(builder, 3, padding=2**25, stride=2**25)), r"2\*\*54"),
    "pieces": (lambda: plan(lambda builder: builder.attention(*[builder.input((1, 1, 2**24, 1))] * 3)), "1,048,576"),
}
