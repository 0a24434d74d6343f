"""The conventional column names. A name is compared word by word, without its case or a bracketed unit."""

import re

_TIME_WORDS = frozenset(
    {"t", "time", "date", "datetime", "timestamp", "stamp", "epoch", "year", "month", "day", "hour", "minute", "second"}
    | {"yy", "yyyy", "yr", "mm", "mo", "dd", "dy", "doy", "hh", "hr"}
    | {"index", "idx", "row", "record", "recnbr", "unnamed"}
)
_TIME_UNIT_WORDS = frozenset({"s", "sec", "ms", "ns", "min", "h", "utc", "gmt", "local", "unix", "of"})
_SITE_WORDS = frozenset({"station", "stn", "site", "sensor", "mote", "node", "device"})
_ID_WORDS = frozenset({"id", "name", "no", "nr", "num", "number", "code"})
_COST_WORDS = frozenset({"cost", "price"})
AXIS_WORDS = {
    "longitude": ("lon", "long", "lng", "longitude"),
    "latitude": ("lat", "latitude"),
    "x": ("x", "easting", "east"),
    "y": ("y", "northing", "north"),
    "z": ("z",),
}


def split_words(name: str) -> list[str]:
    """Return a name's words in lower case: `stationLongitude (°E)` gives station and longitude."""
    without_unit = re.sub(r"(?<=.)[(\[].*", "", name)
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", without_unit).lower())


def is_time_name(name: str) -> bool:
    """Return whether the whole of `name` denotes a time or a row number, as `time_s` does and `Second floor` not."""
    words = split_words(re.sub(r"^Unnamed: \d+$", "unnamed", name))
    other_words = [word for word in words if not {word, word.removesuffix("s")} & _TIME_WORDS]
    return len(other_words) < len(words) and set(other_words) <= _TIME_UNIT_WORDS | _ID_WORDS


def is_id_name(name: str) -> bool:
    """Return whether `name` denotes a site's identifier, such as `station_no`, `moteid` or `WMO id`."""
    words = split_words(name)
    if len(words) == 1:
        return words[0] in ("id", "name", "code") or words[0].removesuffix("id").removesuffix("name") in _SITE_WORDS
    return bool(words) and (words[-1] in ("id", "name") or (words[0] in _SITE_WORDS and words[-1] in _ID_WORDS))


def is_label_name(name: str) -> bool:
    """Return whether `name` denotes a time or an identifier."""
    return is_time_name(name) or is_id_name(name)


def is_cost_name(name: str) -> bool:
    """Return whether `name` mentions a cost."""
    return any(word.removesuffix("s") in _COST_WORDS for word in split_words(name))
