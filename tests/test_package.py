import ast
import graphlib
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
    return next((n for n, names in enumerate(LAYERS) if module.split(".")[1] in names), len(LAYERS))


def import_statements(node, with_types):
    """Those inside functions too."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    elif with_types or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from import_statements(child, with_types)


def imports(with_types):
    """For each module inside pyhip, the others that it imports. A name from the top level counts as its own module."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "pyhip").rglob("*.py")
        if path != ROOT / "pyhip" / "__init__.py"
    }
    homes = {f"pyhip.{name}": f"pyhip.{home}" for name, home in pyhip._HOMES.items()}

    def modules_of(statement):
        parent = getattr(statement, "module", None)
        for name in (f"{parent}.{alias.name}" if parent else alias.name for alias in statement.names):
            yield name if name in paths else homes.get(name, parent)

    def imported_by(path):
        statements = import_statements(ast.parse(path.read_text()), with_types)
        return {module for statement in statements for module in modules_of(statement) if module in paths}

    return {module: imported_by(path) for module, path in paths.items()}


def test_imports_point_down_only():
    pairs = [(module, imported) for module, others in imports(with_types=True).items() for imported in others]
    assert ("pyhip.hashing", "pyhip.runtime.span") in pairs
    assert [(module, imported) for module, imported in pairs if layer_of(imported) > layer_of(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    needs = imports(with_types=False)
    # The public `device.properties` and `DeviceProperties.query(ordinal)` need each other.
    needs["pyhip.runtime.device"].remove("pyhip.runtime.properties")
    graphlib.TopologicalSorter(needs).prepare()  # Its CycleError names the modules.
