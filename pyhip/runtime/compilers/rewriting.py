"""Changes to the tokens of preprocessed source, for g++. Each keeps every line where it was."""

import re
from collections.abc import Callable

Rewrite = Callable[[str], str]

_LITERAL = r"""R"(?P<fence>[^\s(]{0,16})\((?s:.*?)\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|'(?:\\.[^'\n]*|[^'\\\n])'"""
# `operator<< <T>` names a template.
_UNTOUCHED = rf"{_LITERAL}|operator\s*<<"
_ALL_BUT_LINE_MARKERS = re.compile(r"^(?!#).*", re.MULTILINE)
# The flag 3 on a line marker starts the text of a system header.
_SYSTEM_TEXT = re.compile(r'^(# \d+ ".*"(?: \d)* 3(?: 4)?\n(?:(?!# \d).*\n)*)', re.MULTILINE)
# Its destructor runs after the returned expression, which may itself wait at a barrier. In a function that returns a
# value it is empty, and so allowed in constant expressions.
_LEAVING = """\
constexpr bool hipkern_starts_with(const char* text, const char* start) {
  return !*start || (*text == *start && hipkern_starts_with(text + 1, start + 1));
}
constexpr bool hipkern_returns_void(const char* function) {
  return hipkern_starts_with(function, "void ") || hipkern_starts_with(function, "static void ");
}
template <bool> struct hipkern_leaving {};
template <> struct hipkern_leaving<true> { __attribute__((always_inline)) inline ~hipkern_leaving(); };
"""
_LEFT = "\ninline hipkern_leaving<true>::~hipkern_leaving() { ::hipkern::cpu::mark_return(); }\n"
_WHILE_LEAVING = "if (::hipkern_leaving<::hipkern_returns_void(__PRETTY_FUNCTION__)> hipkern_leaves{}; false) {} else "


def _replace(pattern: str, replacement: Rewrite, text: str) -> str:
    if not re.search(pattern, text):  # Far quicker than stepping over the literals.
        return text
    return re.sub(
        rf"{_UNTOUCHED}|(?P<tokens>{pattern})",
        lambda found: replacement(found[0]) if found["tokens"] else found[0],
        text,
    )


def drop_launch_brackets(text: str) -> str:
    """Makes `kernel<<<...>>>(x)` a call. Host code never runs, but the call still instantiates a template."""
    # Editors like to put spaces into the brackets.
    return _replace(r"<<\s*<[^;]*?>\s*>\s*>(?=\s*\()", lambda brackets: _ALL_BUT_LINE_MARKERS.sub("", brackets), text)


def mark_returns(text: str) -> str:
    """Lets the runtime tell a thread that left on purpose from one that went past a barrier."""

    def mark(statement: str) -> str:
        is_bare = statement.endswith(";")
        return f"{{ ::hipkern::cpu::mark_return(); {statement} }}" if is_bare else _WHILE_LEAVING + statement

    parts = _SYSTEM_TEXT.split(text)
    parts[::2] = [_replace(r"\breturn\b(?:\s*;)?", mark, part) for part in parts[::2]]
    return _LEAVING + "".join(parts) + _LEFT


def mark_endless_loops(text: str) -> str:
    """Gives `while (true)` and `for (;;)` a test, where the lanes meet again before each round.

    Without one, g++ jumps back from each `continue` and from the end of each branch.
    """
    condition_of_endless_loop = r"\bwhile\s*\((?=\s*(?:true|[1-9])\s*\))|\bfor\s*\([^;{}]*;(?=\s*;)"

    def mark(opening: str) -> str:
        return f"{opening}::hipkern::cpu::next_round(){' && ' if opening.startswith('while') else ''}"

    return _replace(condition_of_endless_loop, mark, text)


def drop_optimisation_pragmas(text: str) -> str:
    """Lockstep needs code in the order of its source, which g++ keeps only under pyhip's own flags."""
    return _replace(r"#pragma GCC (?:optimize|unroll)\b.*", lambda pragma: "", text)
