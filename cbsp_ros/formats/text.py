"""Reading of input files, with a size limit and errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cbsp_ros import limits
from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.file_access import FilePath, register_input

MAX_QUOTED_LENGTH = 40


@contextmanager
def guard_input(path: FilePath) -> Iterator[Path]:
    """Register `path` as an input, check its size, and convert any `OSError` inside the block to a `FileError`."""
    register_input(path)
    try:
        limits.check_limit(f"bytes in {path}", Path(path).stat().st_size, limits.MAX_FILE_BYTES)
        yield Path(path)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error


def read_text(path: FilePath) -> str:
    """Return a UTF-8 file's text with LF line endings. Invalid bytes, harmless in a comment, become U+FFFD."""
    with guard_input(path) as file_path:
        text = file_path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise FileError(path, "this is not UTF-8 text: decompress it, or save it again as plain text in UTF-8")
    return text


def decode_file(path: FilePath, encoding: str) -> str:
    """Return a file's text with LF line endings and no byte-order mark, or raise `FileError` if a byte is invalid."""
    hint = "give --encoding, such as cp1252 or utf-16, or save the table as CSV in UTF-8"
    with guard_input(path) as file_path:
        try:
            text = file_path.read_text(encoding)
        except LookupError as error:
            raise InvalidInput(f"encoding must be a text encoding such as cp1252, got {encoding!r}") from error
        except UnicodeError as error:
            raise FileError(path, f"this is not {encoding} text ({error}): {hint}") from error
    if "\0" in text:
        raise FileError(path, f"this is not {encoding} text: {hint}")
    return text.removeprefix("\ufeff")


def quote_value(value: object) -> str:
    """Return a value from a file, escaped and truncated for an error message."""
    text = repr(value)
    return text if len(text) <= MAX_QUOTED_LENGTH + len("''") else f"{text[:MAX_QUOTED_LENGTH]}…"
