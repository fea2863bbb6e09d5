"""What can be checked of the AMD platform without an AMD GPU. `.ci/run` installs all that these tests need."""

import os
from pathlib import Path

import pytest

from pyhip.errors import PlatformError
from pyhip.runtime.builtins import built_code, built_files
from pyhip.runtime.compilers.clang import Clang
from pyhip.runtime.native import NATIVE


def present(path, what):
    if not path or not Path(path).exists():
        (pytest.fail if os.environ.get("PYHIP_TEST_AMD_REQUIRED") else pytest.skip)(f"needs {what}")
    return Path(path)


@pytest.fixture(scope="session")
def bundles():
    """The offload bundle of each file of hipkern/."""
    present(NATIVE / "amd", "the AMD build")
    return {file: built_code("amd", file) for file in built_files("amd")}


@pytest.fixture(scope="session")
def llvm_tool():
    """Finds a program of the LLVM that builds the bundles."""

    def find(name):
        try:
            folder = Clang().compiler.resolve().parent
        except PlatformError:
            folder = None
        return present(folder and folder / name, f"{name}, beside the compiler for AMD")

    return find


@pytest.fixture(scope="session")
def hip5():
    return present("/usr/lib/x86_64-linux-gnu/libamdhip64.so.5", "Debian's libamdhip64-5")


@pytest.fixture(scope="session")
def hip5_headers():
    return present("/usr/include/hip/hip_runtime_api.h", "Debian's libamdhip64-dev").parent.parent


@pytest.fixture(scope="session")
def hip6():
    return present(os.environ.get("PYHIP_TEST_HIP6"), "PYHIP_TEST_HIP6, a prefix with HIP 6.3") / "lib/libamdhip64.so.6"


@pytest.fixture(scope="session")
def hip7_headers():
    return present(os.environ.get("PYHIP_TEST_HIP7_HEADERS"), "PYHIP_TEST_HIP7_HEADERS, a folder with hip/*.h")
