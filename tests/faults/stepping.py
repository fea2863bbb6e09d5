"""Raises Ctrl-C at each call and return in turn, which is where Python looks for signals."""

import itertools
import sys
from pathlib import Path


def interrupted(work, number, modules):
    """Whether `work` has that many steps in those modules, and the exception, which keeps its frames alive."""
    steps = itertools.count()

    def step(frame, event, function):
        # A profiler also sees a lock's `__enter__` return, but a signal waits until its `with` block has begun.
        takes_signals = event != "c_call" and not (event == "c_return" and function.__name__ == "__enter__")
        if takes_signals and Path(frame.f_code.co_filename).stem in modules and next(steps) == number:
            raise KeyboardInterrupt

    try:
        sys.setprofile(step)
        work()
    except KeyboardInterrupt as interruption:
        return True, interruption
    finally:
        sys.setprofile(None)
    return next(steps) > number, None  # A finalizer swallows it.


def each_interruption(work, modules):
    """Yields after each, while its traceback is still held, as an `except` block or a debugger holds it."""
    for number in itertools.count():
        was_reached, _held = interrupted(work, number, modules)
        if not was_reached:
            break
        yield number
    assert number > 30
