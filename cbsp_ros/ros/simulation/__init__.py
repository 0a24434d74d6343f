"""The built-in simulator node, the Gazebo bridge, and the evaluation of a simulated run."""
