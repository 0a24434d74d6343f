"""Compile every kernel of the package in advance, for the signature that its annotations give."""

import inspect
import logging
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np

from cbsp_ros.linalg import jit

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_MAX_PROCESS_COUNT = 8  # more would only wait for the slowest kernel


def find_kernels() -> dict[str, Any]:
    """Import every module that can define a kernel, and return the kernels by qualified name."""
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        if f"from {jit.__name__} import" in path.read_text("utf-8"):
            import_module(".".join(["cbsp_ros", *path.relative_to(_PACKAGE_DIRECTORY).with_suffix("").parts]))
    return get_imported_kernels()


def get_imported_kernels() -> dict[str, Any]:
    """Return the kernels of the package's modules that are imported so far, by qualified name."""
    kernels = {f"{kernel.py_func.__module__}.{kernel.py_func.__name__}": kernel for kernel in jit.KERNELS}
    return {name: kernel for name, kernel in kernels.items() if name.startswith("cbsp_ros.")}


def derive_signature(kernel: Any) -> tuple[Any, ...]:
    """Return the argument types that the annotations of `kernel` declare.

    Raises:
        TypeError: An annotation does not determine a type.
    """
    annotations = get_type_hints(kernel.py_func, include_extras=True)
    try:
        return jit.get_argument_types(
            _create_example(annotations[name]) for name in inspect.signature(kernel.py_func).parameters
        )
    except (KeyError, TypeError) as error:
        raise TypeError(f"the kernel {kernel.py_func.__name__} needs exact parameter annotations: {error}") from None


def compile_kernels(names: list[str]) -> Iterator[bool]:
    """Fill the disk cache in one process for each core. As each kernel finishes, yield whether it was missing."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    kernels = get_imported_kernels()
    longest_first = sorted(names, key=lambda name: -_measure_code_size(kernels[name].py_func))
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(core_count, _MAX_PROCESS_COUNT), context, _initialize_worker)
    try:
        for future in as_completed([pool.submit(_compile_kernel, name) for name in longest_first]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _measure_code_size(function: Any) -> int:
    """Return the bytes of bytecode of a kernel's function, and of the subroutines that it calls by name."""
    callees = [function.__globals__.get(name) for name in function.__code__.co_names]
    callee_sizes = [_measure_code_size(callee.py_func) for callee in callees if hasattr(callee, "py_func")]
    return len(function.__code__.co_code) + sum(callee_sizes)


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # end at once, without a traceback
    logging.getLogger(jit.__name__).disabled = True


def _compile_kernel(name: str) -> bool:
    import_module(name.rpartition(".")[0])
    kernel = get_imported_kernels()[name]
    kernel.compile(derive_signature(kernel))
    return bool(kernel.stats.cache_misses)


def _create_example(annotation: Any, axis_count: int = 1) -> Any:
    """Return a value of the type `annotation`. An array has `axis_count` axes unless `Annotated` gives that number."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _create_example(annotation.__value__, axis_count)
    if origin is Annotated:
        return _create_example(*arguments)
    if origin is tuple:
        return tuple(map(_create_example, arguments))
    if annotation in (bool, int, float):
        return annotation()
    if hasattr(annotation, "_fields"):
        return annotation(*map(_create_example, get_type_hints(annotation, include_extras=True).values()))
    while arguments:  # NDArray[scalar], which older versions of NumPy expand to ndarray[Any, dtype[scalar]]
        scalar_type = arguments[-1]
        if isinstance(scalar_type, type) and issubclass(scalar_type, np.generic):
            return np.zeros((1,) * axis_count, scalar_type)
        arguments = get_args(scalar_type)
    raise TypeError(f"{annotation} is not a number, an array with a dtype, or a tuple of those")
