from pathlib import Path

import pytest

import pyhip
from pyhip.runtime.code.code_object import read_code_object
from pyhip.runtime.compilers.build import compile_module
from pyhip.runtime.compilers.hiprtc import Hiprtc
from pyhip.runtime.compilers.source import Source


@pytest.mark.parametrize(("library", "version", "has_new_layout"), [("hip5", "5.", False), ("hip6", "6.3.", True)])
def test_a_real_runtime_is_found_has_every_symbol_and_is_passed_over_without_a_device(
    request, run_python, library, version, has_new_layout
):
    if Path("/dev/kfd").exists():
        pytest.skip("this machine has an AMD GPU")
    path = request.getfixturevalue(library)
    script = """
        import pyhip
        from pyhip.runtime.device import chosen_platform
        from pyhip.runtime.platforms.calls import CALLS
        from pyhip.runtime.platforms.discovery import probe
        print(pyhip.device().platform != "amd", chosen_platform()[1]["amd"], sep="\\n")
        driver = probe("amd").driver
        for name in CALLS:
            driver.bind_shared(name)
        for symbol in driver.own_calls.keys() - {"hipGetDevicePropertiesR0600"}:
            driver.bind(symbol)
        print(driver.version, hasattr(driver.library, "hipGetDevicePropertiesR0600"), driver.take_error(100), sep="\\n")
    """
    # HIP 5 is found by its soname, and HIP 6 under its prefix.
    root = path.parent.parent if has_new_layout else None
    finished = run_python(script, ROCM_PATH=root, CONDA_PREFIX=None, PYHIP_PLATFORM=None, PYHIP_LIBRARY=None)
    passed_over, reason, found_version, new_layout, error = finished.stdout.splitlines()
    assert (passed_over, new_layout, finished.stderr) == ("True", str(has_new_layout), "")
    assert Path(reason.removesuffix(" finds no device")).samefile(path)
    assert found_version.startswith(version)
    assert "hipErrorNoDevice" in error


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_hiprtc_compiles_and_describes_the_example(hip6, target):
    source = Source.of(Path(__file__).resolve().parents[2] / "examples" / "saxpy.hip")
    image = compile_module(Hiprtc(hip6, target), source)
    (kernel,) = read_code_object(image, "amd", target).kernels.values()
    assert list(map(str, kernel.parameters)) == ["float*", "const float*", "float", "int"]


def test_a_target_that_crashes_hiprtc_is_only_an_error(hip6):
    with pytest.raises(pyhip.CompileError):
        compile_module(Hiprtc(hip6, "gfx9999"), Source.of("__global__ void k() {}"))
