"""`cbsp compile` misses no kernel. A fixture in conftest.py checks the types that all other tests pass to them."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cbsp_ros
from cbsp_ros.cli.main import main
from cbsp_ros.linalg import jit
from cbsp_ros.linalg.compilation import derive_signature, find_kernels

ROOT = Path(cbsp_ros.__file__).parents[1]


def test_every_kernel_in_the_source_is_found_and_has_a_signature():
    expected = set()
    for path in (ROOT / "cbsp_ros").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef) and any("kernel" in ast.unparse(d) for d in node.decorator_list):
                expected.add(".".join([*path.relative_to(ROOT).with_suffix("").parts, node.name]))
    kernels = find_kernels()
    assert kernels.keys() == expected
    for kernel in kernels.values():
        assert len(derive_signature(kernel)) == kernel.py_func.__code__.co_argcount


def test_annotation_without_dtype_is_rejected():
    @jit.kernel
    def sum_entries(array: np.ndarray) -> float:
        return array.sum()

    with pytest.raises(TypeError, match="sum_entries needs exact parameter annotations"):
        derive_signature(sum_entries)


def test_nothing_compiles_after_the_command(capsys):
    assert main(["compile"]) == 0
    assert f"{len(find_kernels())} kernels" in capsys.readouterr().out
    code = (
        "from cbsp_ros.linalg.compilation import derive_signature, find_kernels\n"
        "from cbsp_ros.planning import planner\n"
        "from cbsp_ros.scoring import warm_up\n"
        "warm_up.warm_up_kernels()\n"
        "planner.warm_up_kernels()\n"
        "for kernel in find_kernels().values():\n"
        "    kernel.compile(derive_signature(kernel))\n"
        "print([name for name, kernel in find_kernels().items() if kernel.stats.cache_misses])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_read_only_package_uses_its_own_cache(tmp_path):
    launcher = []
    if os.geteuid() == 0:  # root ignores permissions unless it drops this capability
        launcher = ["setpriv", "--bounding-set=-dac_override"]
        if not shutil.which("setpriv") or subprocess.run([*launcher, "true"]).returncode:
            pytest.skip("needs an unprivileged user or setpriv")
    package = tmp_path / "example"
    package.mkdir()
    (package / "module.py").write_text("from cbsp_ros.linalg.jit import kernel\n@kernel\ndef call():\n    return 7\n")

    def count_cache_hits(cache_home):
        code = "from example.module import call; assert call() == 7; print(sum(call.stats.cache_hits.values()))"
        environment = os.environ | {"XDG_CACHE_HOME": str(cache_home), "NUMBA_CACHE_DIR": ""}
        return int(subprocess.check_output([*launcher, sys.executable, "-Bc", code], cwd=tmp_path, env=environment))

    assert count_cache_hits(tmp_path / "installer") == 0
    for directory in (package, package / "__pycache__"):
        directory.chmod(0o555)
    assert count_cache_hits(tmp_path / "user") == 1
    assert any((tmp_path / "user").rglob("*.nbi"))
    assert count_cache_hits(package / "unwritable_home") == 1
