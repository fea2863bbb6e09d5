"""Which of AMD's devices a target's code runs on."""

import re

_GENERIC_TARGETS = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx94.|gfx950",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
    "gfx12-5-generic": "gfx125.",
}


def suits(target: str, architecture: str) -> bool:
    """Both are such as `gfx942:xnack-`. A target that does not name a feature suits either setting of it."""
    (name, *features), (device_name, *device_features) = target.split(":"), architecture.split(":")
    covers = re.fullmatch(_GENERIC_TARGETS.get(name, re.escape(name)), device_name)
    return bool(covers) and {*features} <= {*device_features}
