import os
import stat
from pathlib import Path

import pytest

from cbsp_ros.errors import FileError
from cbsp_ros.formats.file_access import protect_inputs, write_atomically
from cbsp_ros.formats.text import read_text


@pytest.fixture
def old_file(tmp_path):
    path = tmp_path / "old.txt"
    path.write_text("old")
    return path


def write_text(path, text="new"):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def test_undeclared_output_cannot_overwrite_undeclared_input(old_file):
    with protect_inputs([], []):
        read_text(old_file)
        with pytest.raises(FileError, match="would overwrite the input"):
            write_text(old_file)
    assert old_file.read_text() == "old"


def test_protection_ends_with_the_block(old_file):
    with protect_inputs([old_file], []):
        pass
    write_text(old_file)
    assert old_file.read_text() == "new"


def test_two_outputs_cannot_be_one_file(tmp_path):
    (tmp_path / "run.gif").symlink_to("run.png")
    with pytest.raises(FileError, match="same file"), protect_inputs([], [tmp_path / "run.png", tmp_path / "run.gif"]):
        pass


@pytest.mark.parametrize(("error", "expected"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, FileError)])
def test_interrupted_write_keeps_old_file_and_removes_temporary_file(old_file, error, expected):
    with pytest.raises(expected), write_atomically(old_file) as temporary_path:
        temporary_path.write_text("partial")
        raise error
    assert old_file.read_text() == "old"
    assert list(old_file.parent.iterdir()) == [old_file]


def test_new_file_has_default_permissions_and_replaced_file_keeps_its_own(old_file):
    new_file = old_file.with_name("new.txt")
    write_text(new_file)
    assert new_file.stat().st_mode == old_file.stat().st_mode
    old_file.chmod(0o640)
    write_text(old_file)
    assert stat.S_IMODE(old_file.stat().st_mode) == 0o640


def test_write_follows_symbolic_link(old_file):
    link = old_file.with_name("link.txt")
    link.symlink_to(old_file)
    write_text(link)
    assert link.is_symlink()
    assert old_file.read_text() == "new"


@pytest.mark.parametrize("create", [os.mkfifo, Path.mkdir])
def test_write_rejects_target_that_is_not_a_regular_file(tmp_path, create):
    create(tmp_path / "target")
    with pytest.raises(FileError, match="not a regular file"):
        write_text(tmp_path / "target")


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write to any file")
def test_write_rejects_read_only_file(old_file):
    old_file.chmod(0o444)
    with pytest.raises(FileError, match="read-only"):
        write_text(old_file)
