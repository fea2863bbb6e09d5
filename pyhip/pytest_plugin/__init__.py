"""The pytest plugin. Every pytest run loads it, so it imports neither NumPy nor the runtime until a test asks."""

from pathlib import Path

import pytest

_MARKERS = (
    "pyhip_gpu: skip the test unless pyhip runs on a real GPU",
    "pyhip_leaks(check=True): fail the test if it leaks device memory, or with False exempt it from --pyhip-leaks",
)


def pytest_addoption(parser: "pytest.Parser") -> None:
    option = parser.getgroup("pyhip").addoption
    option(
        "--pyhip-repro",
        choices=("record", "read-only", "update"),
        default="record",
        help="the mode of the store of bits (default: record)",
    )
    for name, kind, metavar, text in (
        ("repro-file", Path, "FILE", "the store of bits (default: pyhip-repro.sqlite in the root folder)"),
        ("save-timings", Path, "FILE", "add the timings of the passing tests to this JSON file"),
        ("baseline", Path, "FILE", "compare the timings with those that were saved in this file"),
        ("max-slowdown", float, "PERCENT", "fail a timing that is this much slower than the baseline"),
    ):
        option(f"--pyhip-{name}", type=kind, metavar=metavar, help=text)
    option("--pyhip-leaks", action="store_true", help="fail each test that leaks device memory")


def pytest_configure(config: "pytest.Config") -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    # An older pytest cannot even import the parts, and installing pyhip must not break its runs.
    if int(pytest.__version__.partition(".")[0]) < 8:
        config.issue_config_time_warning(UserWarning("pyhip's fixtures and options need pytest 8 or later"), 2)
        return
    from pyhip.pytest_plugin.bits import Bits
    from pyhip.pytest_plugin.faults import Faults
    from pyhip.pytest_plugin.leaks import Leaks
    from pyhip.pytest_plugin.sharing import Sharing
    from pyhip.pytest_plugin.timings import Timings

    config.pluginmanager.import_plugin(f"{__name__}.devices")
    sharing = Sharing(config)
    for part in (Bits(config), Timings(config, sharing), Leaks(), Faults(config), sharing):
        config.pluginmanager.register(part, f"pyhip-{type(part).__name__.lower()}")
