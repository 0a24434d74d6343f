"""No command overwrites its inputs, and a failed write leaves the old output intact."""

import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import gtsam
import numpy as np
import pytest
from PIL import Image

from cbsp_ros.cli.main import main
from cbsp_ros.errors import FileError
from cbsp_ros.formats.bag.storage import write_bag

ROOT = Path(__file__).parents[2]
BAG_MESSAGES = {"/chatter": ("std_msgs/msg/String", {"data": "x" * 5000})}
SIMULATE = ["simulate", "--map", "office.yaml", "--max-distance", "2"]
COMMAND_INPUTS = [
    (SIMULATE, "office.yaml"),
    (SIMULATE, "office.png"),
    (["plan", "graph.g2o"], "graph.g2o"),
    (["plan", "graph.g2o", "--candidates", "actions.yaml"], "actions.yaml"),
    (["plan", "bag"], "bag/metadata.yaml"),
    (["plan", "bag"], "bag/bag.mcap"),
    (["inspect", "bag/bag.mcap"], "bag/bag.mcap"),
    (["inspect", "bag", "--slam-params", "adapter.yaml"], "adapter.yaml"),
    (["place", "field.npy", "-k", "1"], "field.npy"),
    (["place", "field.npy", "-k", "1", "--sigma", "column.txt"], "column.txt"),
    (["place", "field.npy", "-k", "1", "--coordinates", "column.txt"], "column.txt"),
]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.full((80, 140), 254, np.uint8)).save("office.png")
    Path("office.yaml").write_text(
        "image: office.png\nresolution: 0.1\norigin: [0, 0, 0]\noccupied_thresh: 0.65\nfree_thresh: 0.2\n"
    )
    shutil.copyfile(gtsam.findExampleDataFile("w100.graph"), "graph.g2o")
    shutil.copyfile(ROOT / "config/adapter.yaml", "adapter.yaml")
    Path("actions.yaml").write_text("- {id: drive, path: [[1, 1, 0]]}")
    np.save("field.npy", np.eye(3))
    np.savetxt("column.txt", [0.5, 0.25, 0.75])
    write_bag(Path("bag"), BAG_MESSAGES, ROOT / "msg", 0)


@contextmanager
def limit_file_size(byte_count):
    """Make writes fail past `byte_count`, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def read_all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused_before_report(arguments, capsys):
    expected_files = read_all_files()
    assert main(arguments) == 2
    output = capsys.readouterr()
    assert "would overwrite the input" in output.err
    assert not output.out
    assert read_all_files() == expected_files


@pytest.mark.parametrize("output_path", ["office.png", "./office.png", "bag/../office.png"])
def test_simulate_refuses_to_overwrite_map_image(output_path, capsys):
    assert_refused_before_report([*SIMULATE, "--plot", output_path], capsys)


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize(("arguments", "input_path"), COMMAND_INPUTS)
def test_plot_refuses_link_to_input(arguments, input_path, create_link, capsys):
    create_link(input_path, "output.png")
    assert_refused_before_report([*arguments, "--plot", "output.png"], capsys)


def test_gif_refuses_link_to_input(capsys):
    os.link("office.png", "output.gif")
    assert_refused_before_report([*SIMULATE, "--gif", "output.gif"], capsys)


def test_conflict_is_found_before_graph_is_read(capsys):
    Path("graph.g2o").write_text("not a graph")
    os.link("actions.yaml", "output.png")
    assert_refused_before_report(["plan", "graph.g2o", "--candidates", "actions.yaml", "--plot", "output.png"], capsys)


@pytest.mark.parametrize(("option", "output_path"), [("--plot", "run.png"), ("--gif", "run.gif")])
def test_failed_write_keeps_old_output(option, output_path, capsys):
    arguments = [*SIMULATE, option, output_path]
    assert main(arguments) == 0
    expected_files = read_all_files()
    with limit_file_size(100):
        exit_code = main(arguments)
    assert exit_code == 2
    assert f"{output_path}: cannot be written" in capsys.readouterr().err
    assert read_all_files() == expected_files


def test_failed_write_leaves_no_partial_bag():
    expected_files = read_all_files()
    with pytest.raises(FileError, match="cannot be written"), limit_file_size(100):
        write_bag(Path("second_bag"), BAG_MESSAGES, ROOT / "msg", 0)
    assert read_all_files() == expected_files
