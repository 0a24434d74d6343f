"""Factor graphs from g2o, TORO and Victoria Park files."""

from cbsp_ros.formats.graph.reader import GraphFile, load_graph, read_graph

__all__ = ["GraphFile", "load_graph", "read_graph"]
