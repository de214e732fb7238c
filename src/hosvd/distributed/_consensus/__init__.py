"""Nodes on a graph: their links, average consensus, and the messages that they exchange."""
