"""Reaches the items of a call's arguments, also inside tuples, lists and dicts."""

import copy
import operator
from collections.abc import Callable
from typing import Any


def map_items(value: Any, convert: Callable[[Any], object]) -> Any:
    """Replaces each item of `value`, and of the tuples, lists and dicts inside it."""
    if isinstance(value, tuple):
        items = [map_items(item, convert) for item in value]
        return value if all(map(operator.is_, items, value)) else getattr(value, "_make", type(value))(items)
    if isinstance(value, list | dict):
        replaced = copy.copy(value)  # It keeps a subclass, such as the OrderedDict of a state_dict.
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            replaced[key] = map_items(item, convert)
        return replaced
    return convert(value)


def items_of(value: Any) -> list[object]:
    """Those that `map_items` would replace, in its order."""
    items: list[object] = []
    map_items(value, items.append)
    return items
