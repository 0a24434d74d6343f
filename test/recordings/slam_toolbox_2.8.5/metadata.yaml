rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 34002520662
  files:
  - duration:
      nanoseconds: 34002520662
    message_count: 12
    path: slam_toolbox_2.8.5.mcap
    starting_time:
      nanoseconds_since_epoch: 12544463657
  message_count: 12
  relative_file_paths:
  - slam_toolbox_2.8.5.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 12544463657
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 2
    topic_metadata:
      name: /map
      offered_qos_profiles: []
      serialization_format: cdr
      type: nav_msgs/msg/OccupancyGrid
      type_description_hash: 
        RIHS01_8d348150c12913a31ee0ec170fbf25089e4745d17035792a1ba94d6f0bc0cfc7
  - message_count: 10
    topic_metadata:
      name: /slam_toolbox/graph_visualization
      offered_qos_profiles: []
      serialization_format: cdr
      type: visualization_msgs/msg/MarkerArray
      type_description_hash: 
        RIHS01_86cb8800b6fb05b5eff1abd7a56f62a5641d3ae9a1c29e78e67e704f1d067dcf
  version: 9
