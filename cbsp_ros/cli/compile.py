"""Compile every kernel once, on all cores, so that no later call waits for that."""

import argparse
from time import perf_counter

from cbsp_ros.cli.output import print_lines, show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `cbsp compile`, which has none."""


def run(arguments: argparse.Namespace) -> int:
    """Compile the kernels that the cache lacks, and print how many those were."""
    from cbsp_ros.linalg.compilation import compile_kernels, find_kernels

    start_time = perf_counter()
    names = list(find_kernels())
    compiled_count = 0
    with show_progress("Compiling the kernels", len(names)) as advance_progress:
        for was_compiled in compile_kernels(names):
            compiled_count += was_compiled
            advance_progress()
    if compiled_count:
        print_lines(f"Compiled {compiled_count} of {len(names)} kernels in {perf_counter() - start_time:.0f} s.")
    else:
        print_lines(f"All {len(names)} kernels are already compiled.")
    return 0
