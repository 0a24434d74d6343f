# Overrides of slam_toolbox's mapper_params_online_async.yaml under which it closes loops; see docs/slam_toolbox.md.
slam_toolbox:
  ros__parameters:
    # On a straight path, nodes are about 1.8 times this far apart.
    minimum_travel_distance: 0.3
    minimum_time_interval: 0.25
    # A closure needs this many consecutive old nodes within loop_search_maximum_distance, 3 m.
    loop_match_minimum_chain_size: 5
    # A short chain also matches the wrong wall, so demand a better match and search a smaller window.
    loop_match_minimum_response_coarse: 0.5
    loop_match_minimum_response_fine: 0.65
    loop_search_space_dimension: 3.0  # metres: closes loops with up to half as much drift
    # Compare the poses of scans, as the planner does, and not the centroids of their points.
    use_scan_barycenter: false
    # The graph markers are published with the map, so this is also the age of the planner's estimate.
    map_update_interval: 2.0
