rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 184113774463
  files:
  - duration:
      nanoseconds: 184113774463
    message_count: 155
    path: slam_toolbox_2.10.0.mcap
    starting_time:
      nanoseconds_since_epoch: 11267436532
  message_count: 155
  relative_file_paths:
  - slam_toolbox_2.10.0.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 11267436532
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 148
    topic_metadata:
      name: /slam_toolbox/new_node_event
      offered_qos_profiles: []
      serialization_format: cdr
      type: slam_toolbox/msg/NewNodeEvent
      type_description_hash: 
        RIHS01_a561947b0d58cb6ea7d33f4042d29211d2066fdac826c9f263fe81d933c25ab2
  - message_count: 2
    topic_metadata:
      name: /slam_toolbox/graph_visualization
      offered_qos_profiles: []
      serialization_format: cdr
      type: visualization_msgs/msg/MarkerArray
      type_description_hash: 
        RIHS01_86cb8800b6fb05b5eff1abd7a56f62a5641d3ae9a1c29e78e67e704f1d067dcf
  - message_count: 2
    topic_metadata:
      name: /map
      offered_qos_profiles: []
      serialization_format: cdr
      type: nav_msgs/msg/OccupancyGrid
      type_description_hash: 
        RIHS01_8d348150c12913a31ee0ec170fbf25089e4745d17035792a1ba94d6f0bc0cfc7
  - message_count: 3
    topic_metadata:
      name: /slam_toolbox/pose_graph
      offered_qos_profiles: []
      serialization_format: cdr
      type: slam_toolbox/msg/PoseGraph
      type_description_hash: 
        RIHS01_ab63dbeb06f13fa33255e4a8884c8ae4fbbd90bc7335ac55dddc6c02e56143df
  version: 9
