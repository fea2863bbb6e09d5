"""Runs a scenario again and again behind proxy.cpp, and spoils one call of the runtime, or one step, each time."""

import ctypes
import functools
import gc
import itertools
import os
import signal
import sys
import traceback
import warnings
from multiprocessing import Pipe
from pathlib import Path
from unittest import mock

import pyhip
from pyhip.runtime.builtins import built_code
from pyhip.runtime.image import Image
from pyhip.runtime.platforms.calls import CALLS, OUT_OF_MEMORY
from pyhip.runtime.platforms.hip import PROPERTIES_LAYOUTS, CpuDriver
from tests.faults.scenarios import SCENARIOS
from tests.faults.stepping import interrupted

LAUNCH_FAILURE, CTRL_C = 719, 0
LAUNCHING = [CpuDriver.launch_symbol, CpuDriver.launch_all_symbol]
SYMBOLS = [*(row[0] for row in CALLS.values()), *LAUNCHING, next(iter(PROPERTIES_LAYOUTS))]
MAKING = [CALLS[name][0] for name in ("malloc", "malloc_pinned", "stream_create", "event_create", "module_load")]
RELEASING = [CALLS[name][0] for name in ("free", "free_pinned", "stream_destroy", "event_destroy", "module_unload")]
STARTING = [CALLS["init"][0], CALLS["device_count"][0], SYMBOLS[-1]]
SETTING_UP = [
    *MAKING,
    *(CALLS[name][0] for name in ("module_function", "module_variable", "function_attribute", "occupancy")),
]
OWNING_MODULES = ("api", "handles", "image", "memory", "pinned", "stream")
# Of the runtime's calls, Ctrl-C can only fall into one that takes time.
SLOW = [*MAKING, *RELEASING, *LAUNCHING, *(name for name in SYMBOLS if "Sync" in name or "cpy" in name)]


def proxy_source():
    lines = (f"FORWARD({symbol}, {(symbol in MAKING) - (symbol in RELEASING)})\n" for symbol in SYMBOLS)
    return Path(__file__).with_name("proxy.cpp").read_text() + "".join(lines)


def in_child(function, *arguments):
    ours, theirs = Pipe()
    if not (child := os.fork()):
        try:
            theirs.send(function(*arguments))
        except BaseException:
            theirs.send(AssertionError(traceback.format_exc()))
        os._exit(0)
    theirs.close()
    with ours:
        result = ours.recv()
    os.waitpid(child, 0)
    if isinstance(result, AssertionError):
        raise result
    return result


def proxy_variable(kind, name):
    return kind.in_dll(_proxy(), name)


@functools.cache
def _proxy():
    return ctypes.CDLL(os.environ["PYHIP_LIBRARY"])


def run(scenario):
    SCENARIOS[scenario]()
    gc.collect()
    pyhip.device().trim()


def run_spoilt(scenario, number, status, symbols):
    """Runs it with one call of those symbols spoilt, and then again. Returns the call, its reports and what is left."""
    reports, chosen = [], f" {' '.join(symbols)} ".encode()
    sys.unraisablehook = lambda ignored: reports.append((ignored.exc_type, str(ignored.exc_value)))
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, category, *place: reports.append((category, str(message)))
    countdown, only = proxy_variable(ctypes.c_long, "proxy_countdown"), proxy_variable(ctypes.c_char_p, "proxy_only")
    spoilt = proxy_variable(ctypes.c_char_p, "proxy_spoilt")
    proxy_variable(ctypes.c_int, "proxy_status").value = status
    only.value, spoilt.value, countdown.value = chosen, b"", number
    try:
        run(scenario)
    except (pyhip.Error, KeyboardInterrupt) as error:
        reports.append((type(error), str(error)))
    countdown.value = 0
    run(scenario)
    left = {
        "objects": proxy_variable(ctypes.c_long, "proxy_alive").value,
        "bytes": pyhip.device().allocated_bytes,
        "files": len(list(Path("/proc/self/fd").iterdir())),
    }
    return spoilt.value.decode(), reports, left


def is_reported_well(symbol, status, reports):
    if status == OUT_OF_MEMORY:  # A second try may get the memory.
        return all(kind is pyhip.OutOfMemoryError for kind, _ in reports)
    if len(reports) != 1:
        return False
    [(kind, text)] = reports
    if status == CTRL_C:
        return kind is KeyboardInterrupt
    # A release, and the wait before it, may have no caller to raise to.
    may_warn = symbol in (*RELEASING, CALLS["synchronize"][0])
    names_cause = "hipErrorLaunchFailure" in text and (symbol in text or symbol in LAUNCHING)
    return names_cause and (issubclass(kind, pyhip.Error) or (may_warn and kind is ResourceWarning))


def sweep(scenario, symbols, attempt):
    """A line for each spoilt call that was badly reported or left something behind."""
    _, reports, usual = attempt(scenario, 0, CTRL_C, [])
    assert not reports
    for status, suitable in ((LAUNCH_FAILURE, SYMBOLS), (OUT_OF_MEMORY, MAKING), (CTRL_C, SLOW)):
        for number in itertools.count(1):
            symbol, reports, left = attempt(scenario, number, status, set(symbols) & set(suitable))
            if not symbol:
                break
            # What the runtime refuses to release stays with it. A second try could free another owner's object.
            usual["objects"] += symbol in RELEASING and status != CTRL_C
            if left != usual or not is_reported_well(symbol, status, reports):
                yield f"status {status} from call {number}, {symbol}: reported {reports}, left {left} and not {usual}"


def problems_of(scenario):
    """Calls that set something up come mostly on first use, so each of those gets a fresh process."""
    for module in in_child(lambda: (run(scenario), list(sys.modules))[1]):
        if module not in sys.modules:  # Once here, and not in every child.
            __import__(module)
    gc.freeze()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
    setting_up = SETTING_UP + STARTING * (scenario == "starting")
    yield from sweep(scenario, setting_up, functools.partial(in_child, run_spoilt))
    yield from sweep(scenario, set(SYMBOLS) - {*SETTING_UP, *STARTING}, run_spoilt)


def own_and_drop():
    pool = pyhip.device().pool
    with mock.patch.object(pool, "_capacity", 100):
        for nbytes in (60, 60, 70, 200):  # New, from the pool, crowding out another, and too large for it.
            pyhip.empty(nbytes, "u1")
    pyhip.empty(60, "u1").lend()
    pyhip.pinned_empty(1, "u1")
    for make in (pyhip.Stream, pyhip.Event, functools.partial(Image, pyhip.device(), built_code("cpu", "timer"))):
        make().close(), make()
    pyhip.device().trim()


def left_after_ctrl_c(number):
    """None if there are not so many steps."""
    was_reached = interrupted(own_and_drop, number, OWNING_MODULES)[0]
    pyhip.device().trim()
    left = proxy_variable(ctypes.c_long, "proxy_alive").value, pyhip.device().allocated_bytes
    return left if was_reached else None


def problems_between_calls():
    """A line for each step of Python's at which Ctrl-C leaves something behind, or has it released twice."""
    reports = []
    sys.unraisablehook = lambda ignored: reports.append(ignored.exc_type)
    warnings.simplefilter("error")
    usual = left_after_ctrl_c(-1)
    for number in itertools.count():
        if not (left := left_after_ctrl_c(number)):
            break
        if left != usual or set(reports) - {KeyboardInterrupt}:
            yield f"step {number}: reported {reports}, left {left} and not {usual}"
        usual, reports[:] = left, []
    assert number > 100


def symbols_in_use():
    """The calls that the scenarios make between them."""
    for scenario in SCENARIOS:
        run(scenario)
    return [symbol for symbol in SYMBOLS if proxy_variable(ctypes.c_bool, f"{symbol}_was_called")]
