"""Nodes on a graph: their links, average consensus, and the messages that they exchange."""

# Pickles made by release 0.1 look for these two classes under this module's name.
from hosvd.distributed._consensus.averaging import Consensus, Round

__all__ = ["Consensus", "Round"]
