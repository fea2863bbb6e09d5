"""Ctrl-C ends a launch on the CPU platform, which waits for its kernel."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("cpu")

PROLOGUE = f"""
import ctypes, os, signal, threading, time
import pyhip
module = pyhip.compile({str(Path(__file__).with_name("interrupts.hip"))!r}, DEFINES)
out = pyhip.zeros(1, "i4")
get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
usual = get_handler(signal.SIGINT)

def press_during_next_launch():
    def press():
        while get_handler(signal.SIGINT) == usual:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()

def report():
    module["adds_one"].launch(8, 64, out := pyhip.zeros(512, "i4"))
    print(out.to_numpy().sum(), get_handler(signal.SIGINT) == usual)
"""


@pytest.fixture
def run_pressing(run_python):
    def run(script, defines=None):
        # Python leaves SIGINT ignored if it starts so, as in a job that a shell has put in the background.
        start = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); DEFINES = {defines}"
        return run_python(start + PROLOGUE + script).stdout.splitlines()

    return run


@pytest.mark.parametrize(
    ("defines", "names"),
    [({}, ["spins", "spins_at_barrier", "spins_in_malloc"]), ({"WITH_WAVES": 1}, ["spins_in_wave"])],
    ids=["looping", "lockstep"],
)
def test_an_endless_kernel_ends_in_keyboard_interrupt_and_its_module_goes_on(run_pressing, defines, names):
    script = f"""
for name in {names}:
    try:
        press_during_next_launch()
        module[name].launch(8, 64, out)
    except KeyboardInterrupt:
        report()
"""
    assert run_pressing(script, defines) == ["512 True"] * len(names)


def test_a_launch_on_another_thread_fails_and_says_why(run_pressing):
    script = """
from concurrent.futures import ThreadPoolExecutor
pressed = []
signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
press_during_next_launch()
print(ThreadPoolExecutor().submit(module["spins"].launch, 1, 1, out).exception())
report()
print(pressed)
"""
    failure, *rest = run_pressing(script)
    assert "Ctrl-C (SIGINT) stopped it, so its output is incomplete" in failure
    assert rest == ["512 True", "[True]"]
