"""Select the measurement or path with the highest information gain for a SLAM system."""

import argparse
import os
import sys
from importlib import import_module

from cbsp_ros.cli.arguments import InputPath, OutputPath
from cbsp_ros.cli.output import escape_text
from cbsp_ros.errors import CbspError
from cbsp_ros.formats.file_access import protect_inputs

COMMANDS = (
    *("demo", "plan", "inspect", "prune", "place", "simulate", "gazebo", "doctor", "compile"),
    *("planner", "estimator", "adapter", "simulator", "frontend", "follower", "bridge"),
)
EXIT_USER_ERROR = 2
EXIT_INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
    input_paths = [value for value in vars(arguments).values() if isinstance(value, InputPath)]
    output_paths = [value for value in vars(arguments).values() if isinstance(value, OutputPath)]
    try:
        with protect_inputs(input_paths, output_paths):
            return int(arguments.run(arguments))
    except CbspError as error:
        print("cbsp:", *map(escape_text, str(error).splitlines()), file=sys.stderr)
        return EXIT_USER_ERROR
    except ModuleNotFoundError as error:
        if error.name not in ("rclpy", "cbsp_ros.msg"):
            raise
        print(f"cbsp: this command needs ROS 2 ({error}); see docs/install.md", file=sys.stderr)
        return EXIT_USER_ERROR
    except BrokenPipeError:  # as in `cbsp plan ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse up to `--ros-args`. The result's `ros_args` holds the remainder, and `run` is the command's function."""
    ros_args_index = argv.index("--ros-args") if "--ros-args" in argv else len(argv)
    parser = argparse.ArgumentParser(prog="cbsp", description=__doc__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"cbsp_ros.cli.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run, ros_args=argv[ros_args_index:])
    return parser.parse_args(argv[:ros_args_index])
