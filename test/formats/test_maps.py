import numpy as np
import pytest
from PIL import Image

from cbsp_ros.errors import FileError
from cbsp_ros.formats.maps import read_map

INTENSITIES = np.array([[0, 100, 205, 254], [254, 254, 254, 254]], np.uint8)


def write_map(directory, source_image=None, **overrides):
    (source_image or Image.fromarray(INTENSITIES)).save(directory / "my map.png")
    fields = {"image": "my map.png", "resolution": "5e-2", "origin": "[1, -2.5, 0.3]", "negate": 0}
    fields |= {"occupied_thresh": 0.65, "free_thresh": 0.196} | overrides
    (directory / "map.yaml").write_text(
        "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)
    )
    return directory / "map.yaml"


@pytest.mark.parametrize(
    ("overrides", "expected_top_row"),
    [
        ({}, [100, -1, -1, 0]),
        ({"free_thresh": 0.25}, [100, -1, 0, 0]),
        ({"free_thresh": 0, "occupied_thresh": 1}, [100, -1, -1, -1]),
        ({"free_thresh": 50 / 255, "occupied_thresh": 155 / 255}, [100, 100, 0, 0]),
        ({"negate": "true"}, [0, -1, 100, 100]),
        ({"mode": "scale"}, [100, 91, 0, 0]),
        ({"mode": "raw"}, [0, 100, -1, -1]),
    ],
)
def test_map_uses_its_own_settings_and_top_image_row_is_last(tmp_path, overrides, expected_top_row):
    grid = read_map(write_map(tmp_path, **overrides))
    assert grid.cells[-1].tolist() == expected_top_row
    assert (grid.resolution, grid.origin) == (0.05, (1, -2.5, 0.3))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "I;16"])
def test_image_color_mode_does_not_change_cells(tmp_path, mode):
    image = (
        Image.fromarray(INTENSITIES * np.uint16(257)) if mode == "I;16" else Image.fromarray(INTENSITIES).convert(mode)
    )
    assert read_map(write_map(tmp_path, image)).cells[-1].tolist() == [100, -1, -1, 0]


def test_transparent_pixel_is_unknown(tmp_path):
    assert (read_map(write_map(tmp_path, Image.new("RGBA", (2, 2), (255, 255, 255, 0)))).cells == -1).all()


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"resolution": None}, "needs resolution"),
        ({"resolution": "0,05"}, "decimal point"),
        ({"resolution": 0}, "resolution"),
        ({"origin": "[0,5, 1,5, 0]"}, "origin"),
        ({"origin": "[0, 0"}, "line"),
        ({"mode": "binary"}, "mode"),
        ({"free_thresh": 25}, "thresholds"),
        ({"image": "gone.pgm"}, "gone.pgm"),
        ({"image": "map.yaml"}, "cannot be read"),
    ],
)
def test_invalid_map_error_names_file_and_reason(tmp_path, overrides, reason):
    with pytest.raises(FileError, match=rf"map\.yaml.*{reason}"):
        read_map(write_map(tmp_path, **overrides))


def test_image_instead_of_yaml_is_rejected_with_hint(tmp_path):
    with pytest.raises(FileError, match="not its image"):
        read_map(write_map(tmp_path).with_name("my map.png"))


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 11000 11000 255 ")
    with pytest.raises(FileError, match="limit"):
        read_map(write_map(tmp_path, image="huge.pgm"))


def test_intensity_205_is_free_in_depot_and_unknown_in_sandbox(shared_directory):
    assert (read_map(shared_directory / "data/maps/depot.yaml").cells >= 0).all()
    assert (read_map(shared_directory / "data/maps/tb3_sandbox.yaml").cells < 0).mean() > 0.9
