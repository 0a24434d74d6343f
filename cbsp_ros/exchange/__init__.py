"""The validated data model: estimates, action specifications, geometry and message conversion. Imports no rclpy."""
