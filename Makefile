# Each target sets up what it needs in $(VENV). That takes a C++ compiler, and uv or any python3 with pip.
VENV ?= .venv
PYTHON ?= $(file < .python-version)
RESOLUTION ?= highest
UV ?= $(or $(shell cd / && uv --version > /dev/null 2>&1 && command -v uv),.tools/bin/uv)
# ROS processes in tests run under this command, if one is given; .ci/run uses it to disable the network.
ISOLATE ?=

# The ROS wheels in $(VENV) must never be mixed with a sourced ROS installation.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH LD_LIBRARY_PATH _ROS_WHEELS_BOOTSTRAP_COMPLETE

.PHONY: kernels demo test test-minimum lint benchmark

demo: kernels
	$(VENV)/bin/cbsp demo $(ARGS)

test: kernels
	$(VENV)/bin/python test/peer_interfaces.py > /dev/null
	$(ISOLATE) $(VENV)/bin/pytest $(ARGS)

# The oldest supported Python and the lower bounds of pyproject.toml, which include Jazzy's NumPy and SciPy.
test-minimum:
	$(MAKE) test VENV=.venv-minimum PYTHON=3.12 RESOLUTION=lowest-direct

lint: $(VENV)/ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmark: kernels
	$(VENV)/bin/python test/peer_interfaces.py > /dev/null
	$(ISOLATE) $(VENV)/bin/python benchmarks/speed.py $(ARGS)

kernels: $(VENV)/ready
	$(VENV)/bin/cbsp compile

# uv uses an installed interpreter of the requested version, or downloads one.
$(VENV)/ready: .python-version pyproject.toml setup.py CMakeLists.txt $(wildcard msg/*.msg srv/*.srv action/*.action) | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PYTHON) $(VENV)
	@echo "Installing into $(VENV); building the messages takes about a minute." >&2
	$(UV) pip install --quiet --python $(VENV)/bin/python --resolution $(RESOLUTION) --reinstall-package cbsp_ros --editable ".[dev]"
	touch $@

# pip runs outside this directory, where pyenv would insist on .python-version being installed already.
.tools/bin/uv:
	cd / && python3 -m pip install --quiet --upgrade --target "$(CURDIR)/.tools" --python-version 3.14 --only-binary :all: uv \
	  || { echo "Install uv (https://docs.astral.sh/uv/) or pip for python3, then run make again." >&2; exit 1; }

include gazebo.mk
