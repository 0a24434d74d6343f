"""The manual's examples run, its links resolve, and its reference pages match the code.

`python test/test_docs.py` regenerates the reference pages.
"""

import re
import subprocess
import sys
from dataclasses import asdict, fields
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from cbsp_ros import limits
from cbsp_ros.config import Config

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SETTINGS_CLASSES = {
    "The planner": "config.Config",
    "`cbsp estimator`, replaying a file": "ros.slam.replay_estimator.ReplaySettings",
    "`cbsp estimator --live`": "estimation.live_slam.LiveSlamSettings",
    "`cbsp frontend`": "ros.slam.frontend.FrontEndSettings",
    "`cbsp follower`": "ros.execution.follower.FollowerSettings",
    "`cbsp simulator`": "ros.simulation.simulator.SimulatorSettings",
}


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def format_parameter_tables():
    from cbsp_ros.ros.common.parameters import format_constraints

    text = ""
    for title, path in SETTINGS_CLASSES.items():
        module, _, name = path.rpartition(".")
        text += f"\n## {title}\n\n| Parameter | Default | Values | Meaning |\n|---|---|---|---|\n"
        for setting in fields(getattr(import_module(f"cbsp_ros.{module}"), name)):
            default = f"{setting.default:g}" if isinstance(setting.default, float) else str(setting.default).lower()
            constraints = format_constraints(setting)
            text += f"| `{setting.name}` | {default} | {constraints} | {setting.metadata['description']} |\n"
    return text


def format_limit_table():
    descriptions = re.findall(r'^([A-Z_]+) = .*\n"""(.*)"""', Path(limits.__file__).read_text(), re.MULTILINE)
    rows = "".join(f"| {getattr(limits, name):,} | {meaning} |\n" for name, meaning in descriptions)
    return f"\n| At most | |\n|--:|---|\n{rows}"


TABLE_FORMATTERS = {"parameters.md": format_parameter_tables, "limits.md": format_limit_table}
GENERATED_MARKER = "<!-- From here on, written by test/test_docs.py. -->\n"


def render_page(name):
    return (
        (ROOT / "docs" / name).read_text().partition(GENERATED_MARKER)[0] + GENERATED_MARKER + TABLE_FORMATTERS[name]()
    )


@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    code = "\n".join(extract_examples(page))
    if "rclpy" in code:
        pytest.importorskip("rclpy")
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], f"{path}#{anchor}"


def test_readme_links_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme] == []


@pytest.mark.parametrize("name", TABLE_FORMATTERS)
def test_reference_page_matches_code(name):
    pytest.importorskip("rclpy")
    assert (ROOT / "docs" / name).read_text() == render_page(name)


def test_example_parameter_file_has_default_values():
    parameters = yaml.safe_load((ROOT / "config/planner.yaml").read_text())["/**/cbsp_planner"]["ros__parameters"]
    assert parameters.items() <= asdict(Config()).items()


if __name__ == "__main__":
    for page_name in TABLE_FORMATTERS:
        (ROOT / "docs" / page_name).write_text(render_page(page_name))
