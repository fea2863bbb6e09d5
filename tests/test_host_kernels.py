import re
import shutil
import subprocess

import pytest

from pyhip.runtime.builtins import built_code

WIDEST = "with_avx512"


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
@pytest.mark.parametrize(
    "name", ["attention", "compare", "contract_integers", "copy", "hash", "map", "normalise", "reduce", "window"]
)
def test_the_build_for_wide_vectors_calls_no_code_that_was_built_without_them(name, tmp_path):
    (path := tmp_path / name).write_bytes(built_code("cpu", name))
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", path], text=True)
    functions = [text for text in listing.split("\n\n") if WIDEST in text.partition("\n")[0]]
    callees = {callee for text in functions for callee in re.findall(r"(?:call|jmp) +\w+ <(_Z[^>+]+)", text)}
    assert any("zmm" in text for text in functions)
    assert [callee for callee in callees if not re.search("with_(avx512|avx2|sse2)", callee)] == []
