# Gazebo from conda-forge, for machines without ros_gz. It takes 3.3 GB, so checkouts share one copy.
GAZEBO_HOME ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cbsp_ros
GAZEBO_ENV = CBSP_GZ='micromamba run -p "$(GAZEBO_HOME)/gazebo" gz' CBSP_GZ_PYTHON="$(GAZEBO_HOME)/gz-python/bin/python"

.PHONY: gazebo test-gazebo install-gazebo

# Options go in ARGS, as in: make gazebo ARGS="--headless --speed 4"
gazebo: install-gazebo kernels
	$(GAZEBO_ENV) $(VENV)/bin/cbsp gazebo $(ARGS)

test-gazebo: install-gazebo kernels
	$(GAZEBO_ENV) $(ISOLATE) $(VENV)/bin/pytest -m gazebo $(ARGS)

# $(call conda_prefix,DIRECTORY,PACKAGES). A prefix left by an interrupted install is created again.
conda_prefix = test -e "$(GAZEBO_HOME)/$(1)/ready" || { rm -rf "$(GAZEBO_HOME)/$(1)" \
	&& micromamba create -y -q -p "$(GAZEBO_HOME)/$(1)" --override-channels -c conda-forge python=3.11 $(2) \
	&& touch "$(GAZEBO_HOME)/$(1)/ready"; }

install-gazebo:
	@command -v micromamba >/dev/null || { echo "Gazebo is installed with micromamba, which is not on the PATH." \
	  "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2; exit 1; }
	@echo "Gazebo is kept in $(GAZEBO_HOME); the first install takes a few minutes." >&2
	@$(call conda_prefix,gazebo,gz-sim8)
	@$(call conda_prefix,gz-python,gz-transport14-python gz-msgs11-python)
