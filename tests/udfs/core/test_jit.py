import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

KERNEL = """
from bayesql.udfs.core.jit import jit

print(jit()(lambda x: x + 1)(2))"""


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    # A file stands where each directory would go, since permissions do not bind root.
    (tmp_path / "kernel.py").write_text(KERNEL)
    (blocked := tmp_path / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))

    done = subprocess.run([sys.executable, tmp_path / "kernel.py"], capture_output=True, env=os.environ | nowhere)

    assert (done.stdout, done.stderr) == (b"3\n", b"")


def test_damaged_cache_files_are_compiled_again(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    subprocess.run([sys.executable, tmp_path / "kernel.py"], check=True)
    [cache_file] = (tmp_path / "__pycache__").glob("*.nb?")
    content = cache_file.read_bytes()

    for damaged in (b"", content[: len(content) // 2]):
        cache_file.write_bytes(damaged)
        assert subprocess.check_output([sys.executable, tmp_path / "kernel.py"]) == b"3\n"
        assert cache_file.stat().st_size > len(damaged)
