"""`python -m cbsp_ros` is the `cbsp` command."""

import sys

from cbsp_ros.cli.main import main

sys.exit(main())
