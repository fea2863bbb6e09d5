import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import pyhip

ROOT = Path(__file__).resolve().parent.parent


def test_every_public_name_exists_and_type_checkers_see_the_same_ones():
    stub = ast.parse((ROOT / "pyhip" / "__init__.pyi").read_text())
    declared = {alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert declared - {"graph", "reference"} == set(pyhip.__all__)
    assert all(getattr(pyhip, name).__name__ == name for name in pyhip.__all__)


@pytest.mark.parametrize("command", [[ROOT / "tools" / "devinfo.py"], ["-m", "pyhip", "devinfo"]])
def test_devinfo_works_with_the_standard_library_alone(device, command):
    def run(*options):
        return subprocess.check_output([sys.executable, "-S", *command, *options], cwd=ROOT, text=True)

    report, text = json.loads(run("--json")), run()
    assert report["devices"][0]["cache_bytes"] == device.cache_bytes
    assert {report["platform"], *report["passed_over"]} == {"amd", "nvidia", "cpu"}
    for fact in (
        device.name,
        device.driver.path,
        device.driver.version,
        device.caches.source,
        *report["passed_over"].values(),
    ):
        assert fact in text


def test_a_command_s_error_is_one_line(run_python):
    finished = run_python(
        "import sys, pyhip.cli; sys.exit(pyhip.cli.main(['devinfo']))", check=False, PYHIP_PLATFORM="tpu"
    )
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1)


def test_the_demo_runs_the_main_job(device, run_python):
    lines = run_python(f"import runpy; runpy.run_path({str(ROOT / 'examples' / 'demo.py')!r})").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["kernel", "values", "digest", "cold", "warm"]
    assert "339a6d202b4c6adf" in lines[2]
    assert all("GB/s" in line and device.name in line for line in lines[3:])


LAYERS = [
    ("errors", "units", "flatbuffer", "nesting", "replacing"),
    ("runtime",),
    ("hashing", "comparison", "rotating", "const_data", "wave_queue"),
    ("timing",),
    ("repro", "graph"),
]


def layer_of(module):
    """Whatever is not listed is a front end, at the top."""
    return next((n for n, names in enumerate(LAYERS) if module in names), len(LAYERS))


def imported_modules(path):
    """The top-level modules of pyhip that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (
                name.split(".")[1] for alias in node.names if (name := prefix + alias.name).startswith("pyhip.")
            )


def test_imports_point_down_only():
    upward = [
        (str(path.relative_to(ROOT)), imported)
        for path in (ROOT / "pyhip").rglob("*.py")
        for imported in set(imported_modules(path)) - {"__version__"}
        if layer_of(imported) > layer_of(path.relative_to(ROOT / "pyhip").parts[0].removesuffix(".py"))
    ]
    assert upward == []
