"""Infrastructure shared by all nodes: message filling, QoS, parameters, TF, spinning and the lifecycle."""
