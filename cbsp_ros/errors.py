"""The exceptions that the library raises for invalid input, and the text form of keys that they use."""

from os import PathLike

_SYMBOL_INDEX_BITS = 56  # a gtsam.Symbol stores its character in the 8 bits above its index
_KEY_BITS = 64
_MAX_KEY_DIGITS = 20


class CbspError(Exception):
    """Base class of every error that the user can correct."""


class InvalidInput(CbspError, ValueError):
    """An argument, a message field or a parameter has an invalid value."""


class LimitExceeded(InvalidInput):
    """The input exceeds one of the limits in `cbsp_ros.limits`."""


class FileError(InvalidInput):
    """A file cannot be read or written.

    Attributes:
        path: The file.
        reason: The error message without the path and line.
        line: The line number, from 1, or None if the error concerns the whole file.
    """

    def __init__(self, path: str | PathLike[str], reason: str, line: int | None = None) -> None:
        super().__init__(f"{path}: {reason}" if line is None else f"{path}, line {line}: {reason}")
        self.path = path
        self.reason = reason
        self.line = line


class UnknownKey(CbspError, KeyError):
    """No variable has the key `key`."""

    def __init__(self, key: int, container: str = "the estimate") -> None:
        super().__init__(f"variable {format_key(key)} is not in {container}: check the key, or give it a value")
        self.key = key

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError.__str__ would put the message in quotes


class UnconstrainedVariable(CbspError):
    """No factor constrains some direction of the variable `key`, so its covariance is infinite."""

    def __init__(self, key: int, hint: str) -> None:
        super().__init__(f"variable {format_key(key)} is not fully constrained: {hint}")
        self.key = key
        self.hint = hint


class InvalidAction(InvalidInput):
    """The candidate action `action_id` cannot be scored."""

    def __init__(self, action_id: str, reason: str) -> None:
        super().__init__(f"action {action_id!r}: {reason}")
        self.action_id = action_id
        self.reason = reason


def format_key(key: int) -> str:
    """Return a key as GTSAM prints it: `x12` for a symbol, otherwise the integer."""
    key = int(key)
    character = chr(key >> _SYMBOL_INDEX_BITS) if 0 <= key < 1 << (_KEY_BITS - 1) else ""
    return f"{character}{key % (1 << _SYMBOL_INDEX_BITS)}" if character.isalpha() else str(key)


def parse_key(text: str) -> int:
    """Return the key that `format_key` formats as `text`."""
    name = text.strip()
    character_code = ord(name[0]) if name[:1].isalpha() else 0
    digits = name[1:] if character_code else name
    index_limit = 1 << (_SYMBOL_INDEX_BITS if character_code else _KEY_BITS)
    if not (name.isascii() and digits.isdigit() and len(digits) <= _MAX_KEY_DIGITS and int(digits) < index_limit):
        raise InvalidInput(f"{text!r} is not a key: expected an integer such as 12, or a symbol such as x12")
    return character_code << _SYMBOL_INDEX_BITS | int(digits)
