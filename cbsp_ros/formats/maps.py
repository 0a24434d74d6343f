"""Occupancy maps in map_server's format: a YAML file and the image that it names."""

import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image

from cbsp_ros import limits
from cbsp_ros.errors import FileError, InvalidInput
from cbsp_ros.formats.file_access import FilePath, register_input
from cbsp_ros.formats.text import guard_input, quote_value
from cbsp_ros.planning.grid import FREE, OCCUPIED, UNKNOWN, Grid

MODES = ("trinary", "scale", "raw")
_REQUIRED_FIELDS = ("image", "resolution", "origin", "occupied_thresh", "free_thresh")
_BOOLEANS = {"0": False, "false": False, "no": False, "off": False, "1": True, "true": True, "yes": True, "on": True}
_IMAGE_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "TIFF", "GIF")
_MAX_INTENSITY = 255
_MIN_THRESHOLD_GAP = 1e-9


def read_map(path: FilePath) -> Grid:
    """Read a map with its own thresholds, `negate`, `mode` and origin. A pixel that is not opaque is unknown.

    Args:
        path: The map's YAML file.

    Raises:
        FileError: The YAML file or its image is missing or invalid.
    """
    with guard_input(path) as yaml_path:
        quantity = f"bytes in {path}, which should be a map's YAML file,"
        limits.check_limit(quantity, yaml_path.stat().st_size, limits.MAX_MAP_YAML_BYTES)
        content = yaml_path.read_bytes()
    try:
        return _build_grid(yaml.load(content, yaml.BaseLoader), yaml_path.parent)  # BaseLoader leaves scalars as text
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise FileError(path, f"this is not a map's YAML file: {error.problem}", line) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise FileError(path, "this is not YAML in UTF-8; give the map's .yaml file, not its image") from error
    except InvalidInput as error:
        raise FileError(path, str(error)) from error


def _build_grid(fields: Any, map_directory: Path) -> Grid:
    if missing_fields := [name for name in _REQUIRED_FIELDS if not isinstance(fields, dict) or name not in fields]:
        raise InvalidInput(f"a map's YAML file needs {', '.join(missing_fields)}")
    for name in ("image", "mode", "negate"):
        if not isinstance(fields.get(name, ""), str):
            raise InvalidInput(f"{name} must be a single value, got a list or mapping")
    if not isinstance(fields["origin"], list) or len(fields["origin"]) != 3:
        raise InvalidInput("origin must be [x, y, yaw], with decimal points")
    x, y, yaw = (_parse_number("origin", text) for text in fields["origin"])
    resolution = _parse_number("resolution", fields["resolution"])
    lookup_table = _build_lookup_table(fields)
    intensities, is_opaque = _read_image(map_directory / fields["image"])
    cells = np.where(is_opaque, lookup_table[intensities], np.int8(UNKNOWN))
    return Grid(cells[::-1], resolution, (x, y, yaw))


def _build_lookup_table(fields: dict[str, Any]) -> np.ndarray:
    """Return the int8 cell value for each of the 256 intensities."""
    mode = fields.get("mode", "trinary").lower()
    if mode not in MODES:
        raise InvalidInput(f"mode must be one of {', '.join(MODES)}, got {quote_value(mode)}")
    negate = fields.get("negate", "0").lower()
    if negate not in _BOOLEANS:
        raise InvalidInput(f"negate must be 0 or 1, got {quote_value(negate)}")
    occupied_threshold = _parse_number("occupied_thresh", fields["occupied_thresh"])
    free_threshold = _parse_number("free_thresh", fields["free_thresh"])

    intensities = np.arange(_MAX_INTENSITY + 1)
    if mode == "raw":
        return np.where(intensities <= OCCUPIED, intensities, UNKNOWN).astype(np.int8)
    if not 0 <= free_threshold <= occupied_threshold <= 1:
        raise InvalidInput(
            "thresholds must satisfy 0 <= free_thresh <= occupied_thresh <= 1,"
            f" got {free_threshold} and {occupied_threshold}"
        )
    occupancy = (intensities if _BOOLEANS[negate] else _MAX_INTENSITY - intensities) / _MAX_INTENSITY
    threshold_gap = max(occupied_threshold - free_threshold, _MIN_THRESHOLD_GAP)
    intermediate = np.rint(OCCUPIED * (occupancy - free_threshold) / threshold_gap) if mode == "scale" else UNKNOWN
    conditions = [occupancy <= free_threshold, occupancy >= occupied_threshold]  # inclusive and in this order in Nav2
    return np.select(conditions, [FREE, OCCUPIED], intermediate).astype(np.int8)


def _parse_number(name: str, text: Any) -> float:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(text)):
            return number
    actual = quote_value(text) if isinstance(text, str) else "a list"
    raise InvalidInput(f"{name} must be a finite number with a decimal point, got {actual}")


def _read_image(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's mean over the colour channels, from 0 to 255, and whether it is opaque."""
    register_input(path)
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=_IMAGE_FORMATS)
        with image:
            limits.check_limit("grid cells", image.width * image.height, limits.MAX_GRID_CELLS)
            if image.mode.startswith("I"):  # 16 bits
                return (np.asarray(image) >> 8).astype(np.uint8), np.array(True)
            pixels = np.asarray(image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidInput(f"its image {path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    return (pixels[..., :3].sum(axis=2, dtype=np.uint16) + 1) // 3, pixels[..., 3] == _MAX_INTENSITY
