"""One test for each use of Numba's internals, so that an incompatible release fails here."""

import ast
import importlib
import logging
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import cbsp_ros
from cbsp_ros.linalg import jit
from cbsp_ros.linalg.jit import add_scaled, as_float_pointer, copy_scaled, get_pointer, keep_alive, subroutine
from cbsp_ros.linalg.source_hash import find_dependencies

ROOT = Path(cbsp_ros.__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text()
    for path in sorted((ROOT / "cbsp_ros").rglob("*.py"))
}


def compile_uncached(function):
    return jit._Dispatcher(function, targetoptions=dict(jit._OPTIONS))


def test_only_jit_module_imports_numba():
    importers = set()
    for module_name, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [node.module or ""]
            if any(name.partition(".")[0] in ("numba", "llvmlite") for name in names):
                importers.add(module_name)
    assert importers == {"cbsp_ros.linalg.jit"}


def test_subroutine_is_compiled_once_for_all_literal_arguments():
    @subroutine
    def add_one(value):
        return value + 1

    assert compile_uncached(lambda: add_one(1) + add_one(2))() == 5
    assert len(add_one.signatures) == 1


def test_first_compilation_is_logged_once(monkeypatch, caplog):
    for listener in jit.event._registered["numba:compile"]:
        if isinstance(listener, jit._CompilationLogger):
            monkeypatch.setattr(listener, "has_logged", False)
    with caplog.at_level(logging.WARNING):
        for function in (lambda: 1, lambda: 2):
            function.__module__ = "cbsp_ros.example"
            compile_uncached(function)()
    assert caplog.text.count("Compiling kernels") == 1


def test_pointers_address_array_memory():
    def add_entries(array, address):
        copy = array.copy()
        total = get_pointer(get_pointer(copy, 1), 2)[0] + as_float_pointer(address)[4]
        keep_alive(copy)
        return total

    array = 10.0 ** np.arange(5)
    assert compile_uncached(add_entries)(array, array.ctypes.data) == 11_000


def test_vector_loops_write_exactly_count_entries():
    @compile_uncached
    def scale_entries(source, added, copied, count):
        add_scaled(2.0, get_pointer(source, 0), get_pointer(added, 0), count)
        copy_scaled(2.0, get_pointer(source, 0), get_pointer(copied, 0), count)

    source = np.arange(1.0, 2 * jit.VECTOR_WIDTH + 3)
    for count in range(len(source)):
        added = np.ones_like(source)
        copied = np.ones_like(source)
        scale_entries(source, added, copied, count)
        is_written = np.arange(len(source)) < count
        np.testing.assert_array_equal(added, np.where(is_written, 1 + 2 * source, 1))
        np.testing.assert_array_equal(copied, np.where(is_written, 2 * source, 1))


def test_microkernels_and_blas_match_dense_product():
    from cbsp_ros.linalg.dense import _MIN_BLAS_COST, add_product

    @compile_uncached
    def multiply_matrices(a, b, c):
        m, k = a.shape
        n = b.shape[1]
        add_product(m, n, k, -0.5, get_pointer(a, 0), k, 1, get_pointer(b, 0), n, get_pointer(c, 0), n, False)

    rng = np.random.default_rng(0)
    blas_size = int(_MIN_BLAS_COST ** (1 / 3)) + 2
    shapes = [(7, n, 100) for n in range(1, 3 * jit.VECTOR_WIDTH + 2)] + [(blas_size, blas_size + 1, blas_size + 2)]
    for m, n, k in shapes:
        a, b, c = (rng.normal(size=shape) for shape in ((m, k), (k, n), (m, n)))
        expected = c - 0.5 * a @ b
        multiply_matrices(a, b, c)
        np.testing.assert_allclose(c, expected, atol=1e-10)


def test_cached_kernel_is_recompiled_only_when_a_dependency_changes(tmp_path):
    package = tmp_path / "example"
    package.mkdir()
    (package / "constants.py").write_text("VALUE = 1\n")
    (package / "unrelated.py").write_text("VALUE = 1\n")
    (package / "callee.py").write_text(
        "from cbsp_ros.linalg.jit import subroutine\n"
        "from example.constants import VALUE\n"
        "get_value = subroutine(lambda: VALUE)\n"
    )
    (package / "caller.py").write_text(
        "from cbsp_ros.linalg.jit import kernel\n"
        "from example import (\n    callee,\n)\n"
        "@kernel\n"
        "def call():\n    return callee.get_value()\n"
    )

    def run_kernel():
        """Return the result and the number of cache hits, in a new process."""
        code = "from example.caller import call; print(call(), sum(call.stats.cache_hits.values()))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, env=environment, text=True).split()

    assert run_kernel() == ["1", "0"]
    (package / "unrelated.py").write_text("VALUE = 2\n")
    assert run_kernel() == ["1", "1"]
    (package / "constants.py").write_text("VALUE = 2\n")
    assert run_kernel() == ["2", "0"]


@pytest.mark.parametrize("module_name", [name for name, source in SOURCES.items() if "linalg.jit" in source])
def test_cache_key_covers_every_module_that_kernel_module_uses(module_name):
    """Compares the hashed modules with an independent analysis, by syntax tree and by live objects."""
    if module_name.startswith(("cbsp_ros.ros.", "cbsp_ros.cli.")):
        pytest.importorskip("rclpy")
    dependencies = find_dependencies(ROOT, module_name)
    assert module_name in dependencies
    for value in vars(importlib.import_module(module_name)).values():
        if isinstance(value, jit._Dispatcher):
            assert value.py_func.__module__ in dependencies
            assert isinstance(value._cache, jit._KernelCache) != ("no_cpython_wrapper" in value.targetoptions)
        elif isinstance(value, ModuleType) and value.__name__.startswith("cbsp_ros."):
            assert value.__name__ in dependencies
    for dependency in dependencies & SOURCES.keys():
        for node in ast.parse(SOURCES[dependency]).body:
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{dependency} has a relative import, which the cache key does not follow"
                imported = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                assert imported & SOURCES.keys() <= dependencies


def test_linalg_kernels_do_not_depend_on_higher_layers():
    layers = {name.split(".")[1] for name in find_dependencies(ROOT, "cbsp_ros.linalg.determinants") if "." in name}
    assert layers == {"errors", "limits", "linalg"}
