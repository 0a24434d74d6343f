"""The hash of the source code that a compiled kernel depends on.

A kernel contains a copy of every subroutine and constant that it uses, but Numba invalidates its cache only when the
kernel's own file changes. The hash therefore covers the kernel's module and all modules of the same top-level package
that it imports, transitively. Imports are found by a regular expression, since `ast.parse` would slow down start-up.
"""

import re
from functools import cache
from hashlib import sha256
from pathlib import Path

# An absolute import at module level. The name list may be parenthesised, and then spans several lines.
_IMPORT = re.compile(rb"\n(?:from ([\w.]+) import (\([^)]*|.*)|import ([\w.]+))")


@cache
def compute_source_hash(module_name: str, source_path: str) -> str:
    """Return the SHA-256 of the module in the file `source_path` and of its dependencies."""
    path = Path(source_path)
    root = path.parents[module_name.count(".") + (path.name == "__init__.py")]
    sources = [_read_module(root, name)[0] for name in sorted(find_dependencies(root, module_name))]
    return sha256(b"".join(sources)).hexdigest()


def find_dependencies(root: Path, module_name: str) -> set[str]:
    """Return `module_name` and the modules of its top-level package that it imports, transitively.

    Args:
        root: The directory that contains the top-level package.
        module_name: The dotted name of a module.
    """
    dependencies = set()
    pending = [module_name]
    while pending:
        name = pending.pop()
        source, imported_names = _read_module(root, name)
        if source and name not in dependencies:
            dependencies.add(name)
            pending += imported_names
    return dependencies


@cache
def _read_module(root: Path, module_name: str) -> tuple[bytes, list[str]]:
    """Return a module's source and its imports within the package. Both are empty if the name is not a module."""
    path = _get_path(root, module_name)
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if not path.is_file():
        return b"", []
    source = path.read_bytes()
    package = module_name.partition(".")[0]
    imported_names = []
    for from_name, members, plain_name in _IMPORT.findall(b"\n" + source):
        name = (from_name or plain_name).decode()
        if name.partition(".")[0] != package:
            continue
        imported_names.append(name)
        if _get_path(root, name).is_dir():  # the members of a package may be modules
            imported_names += [f"{name}.{member}" for member in re.findall(r"\w+", members.decode())]
    return source, imported_names


@cache
def _get_path(root: Path, module_name: str) -> Path:
    return root.joinpath(*module_name.split("."))
