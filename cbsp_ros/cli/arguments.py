"""Argument types and options that several commands share."""

import argparse
import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")


class InputPath(str):
    """The argparse type of an argument that names a file to read. `main` protects it from being overwritten."""


class OutputPath(str):
    """The value of an argument that names a file to write. `main` checks it before the command runs."""


def add_output_arguments(parser: argparse.ArgumentParser, plot_subject: str) -> None:
    """Add --json, and --plot with `plot_subject` in its help text."""
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of tables")
    parser.add_argument(
        "--plot",
        type=partial(parse_output_path, suffixes=PLOT_SUFFIXES),
        metavar="FILE",
        help=f"draw {plot_subject} ({', '.join(PLOT_SUFFIXES)})",
    )


def add_examples(parser: argparse.ArgumentParser, examples: str) -> None:
    """Show `examples` verbatim at the end of the help text."""
    parser.epilog = examples
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


def parse_output_path(text: str, suffixes: Sequence[str]) -> OutputPath:
    """Parse a path that must have one of `suffixes` and an existing parent directory."""
    path = Path(text)
    if path.suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(f"must end in {' or '.join(suffixes)}, got {text!r}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the directory {str(path.parent)!r} does not exist")
    return OutputPath(text)


def parse_name_list(text: str) -> list[str]:
    """Parse comma-separated names. One that contains a comma is written in double quotes."""
    names = [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"must be comma-separated names, got {text!r}")
    return names


def parse_positive_int(text: str) -> int:
    """Parse an integer that must be at least 1."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text!r}")
    return int(text)


def parse_non_negative_int(text: str) -> int:
    """Parse an integer that must be at least 0."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a non-negative integer, got {text!r}")
    return int(text)
