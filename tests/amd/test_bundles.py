import json
import subprocess

import pytest

import pyhip
from pyhip.runtime.code.code_object import amd_metadata, amd_parameters, read_code_object
from pyhip.runtime.code.containers import bundle_entries
from pyhip.runtime.code.elf import Elf

TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]


@pytest.mark.parametrize("target", TARGETS)
def test_each_kernel_s_metadata_agrees_with_the_signature_that_it_describes(bundles, target):
    assert bundles
    for bundle in bundles.values():
        code = read_code_object(bundle, "amd", f"{target}:xnack-")
        compiled = amd_metadata(Elf(code.image))["amdhsa.kernels"]
        assert sorted(code.described.values()) == sorted(kernel[".name"] for kernel in compiled)
        for kernel in compiled:
            described = code.kernels[kernel[".name"]].parameters
            assert [(p.is_pointer, p.nbytes) for p in described] == [
                (p.is_pointer, p.nbytes) for p in amd_parameters(kernel)
            ]


def test_a_bundle_or_elf_for_another_target_is_refused_by_name(bundles):
    data = bundles["timer"]
    with pytest.raises(pyhip.WrongTargetError, match="gfx942.*but the device is gfx908"):
        read_code_object(data, "amd", "gfx908")
    with pytest.raises(pyhip.WrongTargetError, match="built for gfx942, but the device is gfx1100"):
        read_code_object(bundle_entries(data)["gfx942"], "amd", "gfx1100")


def test_amd_s_own_library_finds_each_target_in_the_bundles(bundles, hip6, run_python, tmp_path):
    for file, bundle in bundles.items():
        (tmp_path / file).write_bytes(bundle)
    known = [target for target in TARGETS if target != "gfx950"]  # comgr 6.3 predates it.
    script = f"""
        import ctypes as c, json, pathlib
        class Query(c.Structure):
            _fields_ = ("isa", c.c_char_p), ("size", c.c_size_t), ("offset", c.c_uint64)
        comgr = c.CDLL({str(hip6.with_name("libamd_comgr.so.2"))!r})
        for path in {[str(tmp_path / file) for file in bundles]}:
            data, handle, fat_binary = pathlib.Path(path).read_bytes(), c.c_uint64(), 0x10
            queries = (Query * 6)(*[Query(b"amdgcn-amd-amdhsa--" + name.encode()) for name in {[*known, "gfx908"]}])
            assert comgr.amd_comgr_create_data(fat_binary, c.byref(handle)) == 0
            assert comgr.amd_comgr_set_data(handle, c.c_size_t(len(data)), data) == 0
            assert comgr.amd_comgr_lookup_code_object(handle, queries, c.c_size_t(6)) == 0
            print(json.dumps([query.size for query in queries]))
    """
    for bundle, line in zip(bundles.values(), run_python(script).stdout.splitlines(), strict=True):
        entries = bundle_entries(bundle)
        assert json.loads(line) == [*(len(entries[target]) for target in known), 0]


def test_hip_5_2_can_read_the_target_of_each_code_object_that_it_has_a_device_for(bundles, hip5, run_python, tmp_path):
    """Its loader starts with this call, and gives up if it fails."""
    files = {tmp_path / f"{file}.{target}": (file, target) for file in bundles for target in ("gfx90a", "gfx1030")}
    for path, (file, target) in files.items():
        path.write_bytes(bundle_entries(bundles[file])[target])
    script = f"""
        import ctypes as c, pathlib
        comgr = c.CDLL({str(hip5.with_name("libamd_comgr.so.2"))!r})
        for path in {list(map(str, files))}:
            data, handle, name, executable = pathlib.Path(path).read_bytes(), c.c_uint64(), c.c_buffer(99), 8
            assert comgr.amd_comgr_create_data(executable, c.byref(handle)) == 0
            assert comgr.amd_comgr_set_data(handle, c.c_size_t(len(data)), data) == 0
            size = c.c_size_t()
            for buffer in (None, name):
                assert comgr.amd_comgr_get_data_isa_name(handle, c.byref(size), buffer) == 0
            print(name.value.decode())
    """
    assert run_python(script).stdout.split() == [f"amdgcn-amd-amdhsa--{target}" for _, target in files.values()]


@pytest.fixture
def build(llvm_tool, tmp_path):
    """Compiles empty kernels, each on its own, for one or more targets."""

    def compile_kernel(name, *options):
        source = f'extern "C" __attribute__((global)) void {name}(int*) {{}}'
        command = [llvm_tool("clang"), "-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-O1", *options]
        (tmp_path / f"{name}.hip").write_text(source)
        subprocess.run([*command, f"{name}.hip", "-o", name], cwd=tmp_path, check=True)
        return tmp_path / name

    return compile_kernel


def test_a_device_gets_its_own_target_or_else_the_generic_one_that_covers_it(build, llvm_tool):
    if int(subprocess.check_output([llvm_tool("clang"), "-dumpversion"]).split(b".")[0]) < 20:
        pytest.skip("needs clang 20, for its generic targets")
    targets = ["gfx9-generic", "gfx9-4-generic", "gfx11-generic", "gfx12-generic", "gfx1101"]
    data = build("k", "-mcode-object-version=6", f"--offload-arch={','.join(targets)}").read_bytes()
    entries = bundle_entries(data)
    for device, target in {
        "gfx906:xnack-": "gfx9-generic",
        "gfx942:sramecc+:xnack-": "gfx9-4-generic",
        "gfx950": "gfx9-4-generic",
        "gfx1151": "gfx11-generic",
        "gfx1101": "gfx1101",
    }.items():
        assert read_code_object(data, "amd", device).image == entries[target], device
    for device in ("gfx908", "gfx90a", "gfx1250"):
        with pytest.raises(pyhip.WrongTargetError):
            read_code_object(data, "amd", device)


def test_a_code_object_linked_from_several_objects_has_the_kernels_of_all(build, llvm_tool, tmp_path):
    for name in ("first", "second"):
        text = build(name, "--offload-arch=gfx942", "--no-gpu-bundle-output", "-S")
        assemble = [llvm_tool("clang"), "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx942", "-c", "-x", "assembler"]
        subprocess.run([*assemble, text, "-o", f"{text}.o"], check=True)
    subprocess.run([llvm_tool("ld.lld"), "-shared", "first.o", "second.o", "-o", "both"], cwd=tmp_path, check=True)
    assert list(read_code_object((tmp_path / "both").read_bytes(), "amd", "gfx942").kernels) == ["first", "second"]
