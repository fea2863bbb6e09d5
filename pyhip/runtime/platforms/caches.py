"""How large a device's caches are. HIP reports one die's L2 alone, which can be 1/64 of the last level."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

KIB, MIB = 2**10, 2**20
KFD_NODES = Path("/sys/devices/virtual/kfd/kfd/topology/nodes")
_CPU_NODES = Path("/sys/devices/system/cpu")
_UNKNOWN_LAST_LEVEL = 256 * MIB

# (L2, Infinity Cache) in MiB, of the largest product of each target.
_AMD_TARGETS = {
    "gfx906": (4, 0),
    "gfx908": (8, 0),
    "gfx90a": (8, 0),
    "gfx942": (32, 256),
    "gfx950": (32, 256),
    "gfx1030": (4, 128),
    "gfx1031": (3, 96),
    "gfx1032": (2, 32),
    "gfx1100": (6, 96),
    "gfx1101": (4, 64),
    "gfx1102": (2, 32),
    "gfx1150": (2, 0),
    "gfx1151": (2, 32),
    "gfx1200": (4, 32),
    "gfx1201": (8, 64),
}


class Caches(NamedTuple):
    """The bytes of each cache level from L2 up, over the whole device, and where those figures came from."""

    levels: dict[int, int]
    source: str


def read_kfd_properties(folder: Path) -> dict[str, str]:
    try:
        lines = (folder / "properties").read_text().splitlines()
    except OSError:  # A container may not read the nodes of the GPUs that it was not given.
        return {}
    return {key: value for key, _, value in (line.partition(" ") for line in lines)}


def _kfd_levels(pci_address: str, nodes: Path) -> dict[int, int]:
    domain, bus, slot, function = (int(part, 16) for part in pci_address.replace(".", ":").split(":"))
    wanted = (str(domain), str(bus << 8 | slot << 3 | function))
    levels: Counter[int] = Counter()
    for node in nodes.glob("*"):
        properties = read_kfd_properties(node)
        if (properties.get("domain"), properties.get("location_id")) != wanted:
            continue
        for cache in map(read_kfd_properties, node.glob("caches/*")):
            if int(cache.get("level", 0)) >= 2:
                levels[int(cache["level"])] += int(cache["size"]) * KIB
    return dict(levels)


def amd_caches(architecture: str, pci_address: str, l2_bytes: int, nodes: Path = KFD_NODES) -> Caches:
    target = architecture.partition(":")[0]
    reported = _kfd_levels(pci_address, nodes)
    # Older Linux kernels list no Infinity Cache, so a missing third level proves nothing.
    if 3 in reported:
        return Caches(reported, "the kernel driver's topology")
    if target not in _AMD_TARGETS:
        return Caches({2: l2_bytes, 3: _UNKNOWN_LAST_LEVEL}, f"a safe guess, since pyhip does not know {target}")
    levels = {level: mib * MIB for level, mib in zip((2, 3), _AMD_TARGETS[target], strict=True) if mib}
    return Caches(levels, f"pyhip's table, for the largest {target} product")


def cpu_caches() -> Caches:
    """Sums the caches of the cores that this process may use, counting a shared one once."""
    sizes = {}
    for cpu in os.sched_getaffinity(0):
        for cache in _CPU_NODES.glob(f"cpu{cpu}/cache/index*/size"):
            level, sharers = ((cache.parent / name).read_text() for name in ("level", "shared_cpu_list"))
            sizes[int(level), sharers] = int(cache.read_text().rstrip("K\n")) * KIB
    levels: Counter[int] = Counter()
    for (cache_level, _), nbytes in sizes.items():
        if cache_level >= 2:
            levels[cache_level] += nbytes
    if not levels:
        return Caches({3: _UNKNOWN_LAST_LEVEL}, "a safe guess, since Linux lists no caches here")
    return Caches(dict(levels), "Linux's list of CPU caches")
