"""Kernel decorators, and intrinsics for pointers, BLAS and vector instructions.

This is the only module that imports Numba or llvmlite. It relies on Numba's private dispatcher and cache classes and
on its low-level extension API; test/linalg/test_jit.py checks each of those uses.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba import config, typeof
from numba.core import cgutils, event, types
from numba.core.caching import FunctionCache
from numba.core.registry import CPUDispatcher
from numba.extending import get_cython_function_address, intrinsic

from cbsp_ros.linalg.source_hash import compute_source_hash

type Pointer = Any

INITIAL_CAPACITY = 1024
"""The initial size of a work array that a kernel grows with `resize_array`."""
VECTOR_WIDTH = 8 if binding.get_host_cpu_features().get("avx512f") else 4
"""The number of float64 values in one SIMD register."""
KERNELS: list[Any] = []
"""The dispatcher of every kernel in the modules that are imported so far."""

_OPTIONS = {"nopython": True, "fastmath": {"contract", "reassoc"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_INT32 = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR_WIDTH)
_ZERO_VECTOR = _VECTOR([0.0] * VECTOR_WIDTH)
_ALIGNMENT = 8  # bytes
_FLOAT_POINTER = types.CPointer(types.float64)


class _CompilationLogger(event.Listener):
    """Logs a warning when the first kernel of this package is compiled."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("cbsp_ros."):
            self.has_logged = True
            logging.getLogger(__name__).warning("Compiling kernels on first use. `cbsp compile` does that in advance.")

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationLogger())


class _KernelCache(FunctionCache):
    """A disk cache whose key includes the source of every module that the kernel depends on.

    Numba ignores the cache beside a read-only package, so a miss copies the kernel's files from there.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function = function
        self._source_hash = compute_source_hash(function.__module__, function.__code__.co_filename)

    def _index_key(self, *arguments: Any) -> Any:
        return super()._index_key(*arguments), self._source_hash

    def load_overload(self, *arguments: Any) -> Any:
        overload = super().load_overload(*arguments)
        if overload is None and self._copy_installed_files():
            overload = super().load_overload(*arguments)
        return overload

    def _copy_installed_files(self) -> bool:
        """Copy the kernel's cache files from a read-only package to the writable cache; return whether it has any."""
        source_path = Path(self._function.__code__.co_filename)
        directory = source_path.with_name("__pycache__")
        if os.access(directory, os.W_OK):
            return False
        paths = list(directory.glob(f"{source_path.stem}.{self._function.__name__}-*.nb[ci]"))
        with suppress(OSError), tempfile.TemporaryDirectory(dir=self.cache_path) as staging_directory:
            for path in sorted(paths, key=lambda path: path.suffix):  # the index last, after the data that it names
                shutil.copyfile(path, Path(staging_directory, path.name)).replace(Path(self.cache_path, path.name))
        return bool(paths)


@cache
def _get_temporary_cache_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="cbsp_kernels_", ignore_cleanup_errors=True)


def _create_cache(function: Callable[..., Any]) -> _KernelCache:
    """Return the cache of `function`, in a temporary directory if neither the package nor the user's is writable."""
    with suppress(RuntimeError):
        return _KernelCache(function)
    settings: Any = config
    configured_directory = settings.CACHE_DIR
    try:
        settings.CACHE_DIR = _get_temporary_cache_directory().name
        return _KernelCache(function)
    finally:
        settings.CACHE_DIR = configured_directory


class _Dispatcher(CPUDispatcher):
    """A dispatcher that compiles once for each argument type, and not again for each literal value."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template([types.unliteral(argument) for argument in args], kws)


def kernel[Function: Callable[..., Any]](function: Function, nogil: bool = True) -> Function:
    """Compile `function` on first use, cache it on disk and release the GIL in it. Indices are not bounds-checked.

    Annotate each parameter with the exact type that callers pass: `compilation` derives the signature from that.
    """
    dispatcher = _Dispatcher(function, targetoptions={"nogil": nogil, **_OPTIONS})
    with suppress(RuntimeError, OSError):  # no directory is writable
        dispatcher._cache = _create_cache(function)
    KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def get_argument_types(arguments: Iterable[Any]) -> tuple[Any, ...]:
    """Return the signature for which a call with `arguments` compiles a kernel."""
    return tuple(map(typeof, arguments))


def gil_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that holds the GIL."""
    return kernel(function, nogil=False)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels may call. It is cached as a part of each of them."""
    return cast(Function, _Dispatcher(function, targetoptions={"no_cpython_wrapper": True, **_OPTIONS}))


@intrinsic
def get_pointer(_: Any, memory: Any, offset: Any) -> Any:
    """Return a pointer `offset` items past the start of `memory`, which is an array or a pointer.

    Loops over a pointer vectorise, since it has no negative indices and no reference count. It does not keep its
    array alive: call `keep_alive` after the last use of a pointer into an array that the kernel allocated.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base = arguments[0]
        if isinstance(memory, types.Array):
            base = context.make_array(memory)(context, builder, base).data
        return builder.gep(base, [arguments[1]])

    return types.CPointer(memory.dtype)(memory, types.intp), generate_code


@intrinsic
def keep_alive(_: Any, *arrays: Any) -> Any:
    """Prevent `arrays` from being freed before this call, which generates no code."""
    return types.void(types.StarArgTuple.from_types(arrays)), lambda *_: None


@subroutine
def resize_array(array: np.ndarray, min_size: int) -> np.ndarray:
    """Return a copy of `array` with a capacity of twice `min_size`. The additional items are uninitialised."""
    resized = np.empty(2 * min_size, array.dtype)
    for index in range(len(array)):
        resized[index] = array[index]
    return resized


def _create_pointer_cast(item_type: Any) -> Any:
    @intrinsic
    def cast_address(_: Any, address: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(item_type)(types.int64), generate_code

    return cast_address


as_int_pointer = _create_pointer_cast(types.int64)
"""`as_int_pointer(address)` casts an integer address to a pointer to int64."""
as_float_pointer = _create_pointer_cast(types.float64)
"""`as_float_pointer(address)` casts an integer address to a pointer to float64."""


def bind_blas_routine(name: str) -> Any:
    """Return a routine of SciPy's BLAS that kernels can call with pointers and scalars.

    It is linked by symbol name and not by address, so that a cached kernel stays valid in another process.
    """
    symbol = f"cbsp_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))

    @intrinsic
    def call_routine(_: Any, *argument_types: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            references = []
            for value_type, value in zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0])):
                if isinstance(value_type, types.Integer):
                    value = context.cast(builder, value, value_type, types.int32)
                if not isinstance(value_type, types.CPointer):
                    value = cgutils.alloca_once_value(builder, value)
                references.append(builder.bitcast(value, cgutils.voidptr_t))
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(references))
            builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), references)

        plain_types = [types.unliteral(argument_type) for argument_type in argument_types]
        return types.void(types.StarArgTuple.from_types(plain_types)), generate_code

    return call_routine


class _VectorBuilder:
    """Emits LLVM vector instructions. A `lane_count` restricts a load or a store to the first lanes.

    A front is typically 5 to 300 states wide. At that size BLAS spends more time on packing its operands than on
    arithmetic, and an auto-vectorised loop spends more on its remainder than on its body.
    """

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def emit_broadcast(self, scalar: Any) -> Any:
        undefined = ir.VectorType(scalar.type, VECTOR_WIDTH)(ir.Undefined)
        first_lane = self._builder.insert_element(undefined, scalar, _INT32(0))
        return self._builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(_INT32, VECTOR_WIDTH)([0] * VECTOR_WIDTH)
        )

    def emit_multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        return self._emit_call(f"llvm.fmuladd.v{VECTOR_WIDTH}f64", _VECTOR, left, right, addend)

    def emit_load(self, pointer: Any, lane_count: Any = None) -> Any:
        pointer = self._builder.bitcast(pointer, _VECTOR.as_pointer())
        if lane_count is None:
            return self._builder.load(pointer, align=_ALIGNMENT)
        name = f"llvm.masked.load.v{VECTOR_WIDTH}f64.p0v{VECTOR_WIDTH}f64"
        return self._emit_call(name, _VECTOR, pointer, _INT32(_ALIGNMENT), self._emit_mask(lane_count), _ZERO_VECTOR)

    def emit_store(self, value: Any, pointer: Any, lane_count: Any = None) -> None:
        pointer = self._builder.bitcast(pointer, _VECTOR.as_pointer())
        if lane_count is None:
            self._builder.store(value, pointer, align=_ALIGNMENT)
            return
        name = f"llvm.masked.store.v{VECTOR_WIDTH}f64.p0v{VECTOR_WIDTH}f64"
        self._emit_call(name, ir.VoidType(), value, pointer, _INT32(_ALIGNMENT), self._emit_mask(lane_count))

    def _emit_mask(self, lane_count: Any) -> Any:
        lane_indices = ir.VectorType(lane_count.type, VECTOR_WIDTH)(list(range(VECTOR_WIDTH)))
        return self._builder.icmp_signed("<", lane_indices, self.emit_broadcast(lane_count))

    def _emit_call(self, name: str, return_type: Any, *arguments: Any) -> Any:
        prototype = ir.FunctionType(return_type, [argument.type for argument in arguments])
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, prototype, name), arguments)


def _create_scaling_loop(accumulate: bool) -> Any:
    @intrinsic
    def scale_vector(_: Any, scale: Any, source: Any, target: Any, count: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            scale, source, target, count = arguments
            vectors = _VectorBuilder(builder)

            def emit_step(offset: Any, lane_count: Any) -> None:
                destination = builder.gep(target, [offset])
                value = vectors.emit_load(builder.gep(source, [offset]), lane_count)
                addend = vectors.emit_load(destination, lane_count) if accumulate else _VECTOR([-0.0] * VECTOR_WIDTH)
                result = vectors.emit_multiply_add(vectors.emit_broadcast(scale), value, addend)
                vectors.emit_store(result, destination, lane_count)

            unmasked_count = builder.and_(count, count.type(-VECTOR_WIDTH))
            with cgutils.for_range_slice(builder, count.type(0), unmasked_count, count.type(VECTOR_WIDTH)) as loop:
                emit_step(loop[0], None)
            with builder.if_then(builder.icmp_signed("<", unmasked_count, count)):
                emit_step(unmasked_count, builder.sub(count, unmasked_count))

        return types.void(types.float64, _FLOAT_POINTER, _FLOAT_POINTER, types.intp), generate_code

    return scale_vector


add_scaled = _create_scaling_loop(accumulate=True)
"""`add_scaled(scale, source, target, count)` computes target += scale * source, on pointers and for count ≥ 0."""
copy_scaled = _create_scaling_loop(accumulate=False)
"""`copy_scaled(scale, source, target, count)` computes target = scale * source, on pointers and for count ≥ 0."""


def _disable_unrolling(loop_body: Any) -> None:
    """Mark a loop, given its last block. Unrolling a microkernel would spill its accumulators to the stack."""
    module = loop_body.module
    option = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop_id = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop_id.operands = (loop_id, option)  # LLVM requires a loop's metadata to start with itself
    loop_body.terminator.set_metadata("llvm.loop", loop_id)


def create_microkernel(max_row_count: int, vector_count: int, is_masked: bool) -> Any:
    """Return an intrinsic that computes C += scale A B for one tile of C, which stays in registers.

    The intrinsic takes the tile's row count, the lane count of its last vector, and then the arguments of
    `dense.add_product` from `k` to `c_stride`.

    Args:
        max_row_count: The rows of a full tile.
        vector_count: The SIMD vectors in one row of the tile.
        is_masked: Whether the last vector is restricted to the lane count.
    """

    @intrinsic
    def multiply_tile(
        _: Any,
        row_count: Any,
        lane_count: Any,
        k: Any,
        scale: Any,
        a: Any,
        a_stride: Any,
        a_step: Any,
        b: Any,
        b_stride: Any,
        c: Any,
        c_stride: Any,
    ) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            row_count, lane_count, k, scale, a, a_stride, a_step, b, b_stride, c, c_stride = arguments
            vectors = _VectorBuilder(builder)
            constant = k.type
            columns = [
                (constant(j * VECTOR_WIDTH), lane_count if is_masked and j == vector_count - 1 else None)
                for j in range(vector_count)
            ]
            has_row = [builder.icmp_signed("<", constant(i), row_count) for i in range(max_row_count)]
            # A row past `row_count` repeats the first row and is not stored.
            a_rows = [
                builder.gep(a, [builder.select(has_row[i], builder.mul(constant(i), a_stride), constant(0))])
                for i in range(max_row_count)
            ]
            accumulators = [[cgutils.alloca_once_value(builder, _ZERO_VECTOR) for _ in columns] for _ in a_rows]
            with cgutils.for_range(builder, k) as loop:
                b_row = builder.gep(b, [builder.mul(loop.index, b_stride)])
                a_offset = builder.mul(loop.index, a_step)
                b_vectors = [vectors.emit_load(builder.gep(b_row, [offset]), lanes) for offset, lanes in columns]
                for a_row, row_accumulators in zip(a_rows, accumulators):
                    a_entry = vectors.emit_broadcast(builder.load(builder.gep(a_row, [a_offset])))
                    for b_vector, total in zip(b_vectors, row_accumulators):
                        builder.store(vectors.emit_multiply_add(a_entry, b_vector, builder.load(total)), total)
                loop_body = builder.block
            _disable_unrolling(loop_body)
            for i, row_accumulators in enumerate(accumulators):
                with builder.if_then(has_row[i]):
                    for (offset, lanes), total in zip(columns, row_accumulators):
                        destination = builder.gep(c, [builder.add(builder.mul(constant(i), c_stride), offset)])
                        result = vectors.emit_multiply_add(
                            vectors.emit_broadcast(scale), builder.load(total), vectors.emit_load(destination, lanes)
                        )
                        vectors.emit_store(result, destination, lanes)

        integer = types.intp
        matrices = (_FLOAT_POINTER, integer, integer, _FLOAT_POINTER, integer, _FLOAT_POINTER, integer)
        return types.void(integer, integer, integer, types.float64, *matrices), generate_code

    return multiply_tile
