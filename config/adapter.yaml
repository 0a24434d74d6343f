# For a graph whose links have no usable noise. Pass it as params_file:= to planner.launch.py, or as
# --slam-params to `cbsp plan` and `cbsp inspect`. docs/adapters.md lists the other parameters.
/**/cbsp_adapter:
  ros__parameters:
    fallback_sigma: 0.1           # metres
    fallback_heading_sigma: 0.01  # radians
