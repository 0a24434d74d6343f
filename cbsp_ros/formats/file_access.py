"""Protection of users' files: an input is never overwritten, and an output is replaced atomically.

Every reader calls `register_input`, and every writer uses `write_atomically`. Inside `protect_inputs`, which the
command line enters for each command, the two refuse to act on the same file, in either order.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from cbsp_ros.errors import FileError

type FilePath = str | os.PathLike[str]
type _FileIdentity = tuple[int, int] | str


@dataclass
class _Registry:
    """The files that one command reads and writes, each with the path that named it."""

    inputs: dict[_FileIdentity, FilePath] = field(default_factory=dict)
    outputs: dict[_FileIdentity, FilePath] = field(default_factory=dict)


_active_registry: ContextVar[_Registry | None] = ContextVar("active_registry", default=None)


@contextmanager
def protect_inputs(input_paths: Iterable[FilePath], output_paths: Iterable[FilePath]) -> Iterator[None]:
    """Refuse, on entry and inside the block, to use one file as both an input and an output.

    Args:
        input_paths: The inputs that are known in advance. Readers register the others when they open them.
        output_paths: The outputs that are known in advance, so that a conflict is found before the computation.

    Raises:
        FileError: An output is an input, is the same file as another output, or cannot be written.
    """
    registry = _Registry()
    for path in output_paths:
        _check_writable(path)
        identity = _identify_file(path)
        if identity in registry.outputs:
            raise FileError(path, f"this output is the same file as the output {registry.outputs[identity]}")
        registry.outputs[identity] = path
    token = _active_registry.set(registry)
    try:
        for path in input_paths:
            register_input(path)
        yield
    finally:
        _active_registry.reset(token)


def register_input(path: FilePath) -> None:
    """Record that `path` is read, and raise `FileError` if it is an output. Has no effect outside `protect_inputs`."""
    registry = _active_registry.get()
    if registry is None or not os.path.exists(path):
        return
    identity = _identify_file(path)
    if identity in registry.outputs:
        raise _make_overwrite_error(registry.outputs[identity], path)
    registry.inputs[identity] = path


@contextmanager
def write_atomically(path: FilePath, *, create_parents: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same name as `path`, and rename it to `path` if the block succeeds.

    The block creates a file or a directory there. A replaced file keeps its permissions, and a symbolic link keeps
    pointing to its target. An existing directory is never replaced.

    Args:
        path: The output.
        create_parents: Whether to create missing parent directories.

    Raises:
        FileError: `path` is a registered input or cannot be written. Its old content is intact.
    """
    registry = _active_registry.get()
    if registry is not None and (input_path := registry.inputs.get(_identify_file(path))):
        raise _make_overwrite_error(path, input_path)
    target = Path(os.path.realpath(path))
    try:
        if create_parents:
            target.parent.mkdir(parents=True, exist_ok=True)
        _check_writable(path)
        with TemporaryDirectory(prefix=".cbsp-", dir=target.parent) as directory:
            temporary_path = Path(directory, Path(path).name)
            yield temporary_path
            _sync_to_disk(temporary_path)
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise FileError(path, f"cannot be written: {error.strerror or error}") from error


def _identify_file(path: FilePath) -> _FileIdentity:
    """Return the device and inode, which all links to a file share, or the resolved path if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _check_writable(path: FilePath) -> None:
    """Reject the targets that a rename would replace although a plain write would not, and unwritable directories."""
    target = os.path.realpath(path)
    directory = os.path.dirname(target)
    if os.path.lexists(target):
        if not os.path.isfile(target):
            raise FileError(path, "cannot be written: it exists and is not a regular file")
        if not os.access(target, os.W_OK):
            raise FileError(path, "cannot be written: it is read-only")
    if not os.access(directory, os.W_OK):
        raise FileError(path, f"cannot be written: the directory {directory} is missing or read-only")


def _sync_to_disk(path: Path) -> None:
    """Flush a file, or a directory's files, so that a power loss after the rename cannot leave them truncated."""
    for file_path in path.iterdir() if path.is_dir() else [path]:
        with file_path.open("rb+") as file:
            os.fsync(file.fileno())


def _make_overwrite_error(output_path: FilePath, input_path: FilePath) -> FileError:
    return FileError(output_path, f"this output would overwrite the input {input_path}; choose another output path")
