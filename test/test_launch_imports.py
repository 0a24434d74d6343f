"""`ros2 launch` runs under the system's Python, which lacks the packages that pip installed for the nodes."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_launch_files_import_only_modules_that_need_no_site_packages():
    sources = "".join(path.read_text() for path in ROOT.glob("launch/*.py"))
    imports = re.findall(r"^from cbsp_ros.*", sources, re.MULTILINE)
    assert imports
    result = subprocess.run([sys.executable, "-S", "-c", "\n".join(imports)], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
