"""NumPy and SciPy array files, validated before they are loaded and never unpickled."""

import zipfile
import zlib
from tokenize import TokenError

import numpy as np
from scipy import sparse

from cbsp_ros import limits
from cbsp_ros.errors import CbspError, FileError
from cbsp_ros.formats.file_access import FilePath
from cbsp_ros.formats.text import guard_input

_CORRUPT_NPY_ERRORS = (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError)
_CORRUPT_NPZ_ERRORS = (*_CORRUPT_NPY_ERRORS, KeyError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error)
_REAL_DTYPE_KINDS = "fiu"


def read_dense_matrix(path: FilePath) -> np.ndarray:
    """Return the 2-D array of real numbers in a .npy file."""
    with guard_input(path) as file_path:
        try:
            array = np.lib.format.open_memmap(file_path, mode="r")  # fails if the header's shape exceeds the file
        except _CORRUPT_NPY_ERRORS as error:
            raise FileError(path, f"this is not a .npy file of numbers ({error})") from error
        if array.ndim != 2 or array.dtype.kind not in _REAL_DTYPE_KINDS or not array.size:
            raise FileError(path, f"it must hold a 2-D array of real numbers, got {array.dtype} {array.shape}")
        return np.array(array, dtype=float)


def read_sparse_matrix(path: FilePath) -> sparse.csr_matrix:
    """Return the square matrix in a file written by `scipy.sparse.save_npz`."""
    with guard_input(path) as file_path:
        try:
            with zipfile.ZipFile(file_path) as archive:
                uncompressed_size = sum(member.file_size for member in archive.infolist())
            limits.check_limit(f"uncompressed bytes in {path}", uncompressed_size, limits.MAX_FILE_BYTES)
            matrix = sparse.load_npz(file_path)
            limits.check_limit(f"sites in {path}", max(matrix.shape), limits.MAX_VARIABLES)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)  # SciPy's routines do not check index bounds
            if matrix.dtype.kind not in _REAL_DTYPE_KINDS or matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
                raise FileError(path, f"it must hold a square real matrix, got {matrix.dtype} {matrix.shape}")
            return sparse.csr_matrix(matrix, dtype=float)
        except CbspError:
            raise
        except _CORRUPT_NPZ_ERRORS as error:
            raise FileError(path, f"this is not a matrix saved by scipy.sparse.save_npz ({error})") from error
