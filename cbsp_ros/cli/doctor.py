"""Diagnose a running system."""

import argparse
import math
import re

from cbsp_ros.cli.output import print_json, print_lines
from cbsp_ros.errors import InvalidInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    parser.add_argument(
        "--namespace", help="check only this namespace (default: each that has a planner or an adapter)"
    )
    parser.add_argument("--wait", type=float, default=4.0, metavar="SECONDS", help="how long to listen (default: 4)")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of sentences")


def run(arguments: argparse.Namespace) -> int:
    """Print the findings, and return 1 if any has the level "problem", else 0."""
    if not 0 < arguments.wait < math.inf:
        raise InvalidInput(f"--wait must be a finite number of seconds above 0, got {arguments.wait}")
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", arguments.namespace or "", re.ASCII):
        raise InvalidInput(f"--namespace must be a valid ROS namespace, got {arguments.namespace!r}")
    import rclpy

    from cbsp_ros.ros.doctor import DoctorNode

    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    try:
        doctor = DoctorNode(arguments.namespace)
        doctor.observe_system(arguments.wait)
        report = doctor.create_report()
    finally:
        rclpy.shutdown()
    if arguments.json:
        print_json({namespace: [finding._asdict() for finding in findings] for namespace, findings in report.items()})
    else:
        for namespace, findings in report.items():
            print_lines(f"Namespace {namespace}", *(f"  {finding.level:<8} {finding.text}" for finding in findings))
    return int(any(finding.level == "problem" for findings in report.values() for finding in findings))
