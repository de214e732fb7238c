"""CP by clusters of nodes, after de Almeida and Kibangou (CAMSAP 2013).

The tensor is cut along one mode into overlapping *slabs*, one for each *cluster*. A slab is cut along the
other modes, the *shared modes*, into a grid of *blocks*, one for each *node* of the cluster. Node 0 is the
*cluster head* (the paper's master node): it takes the cluster's decisions and talks to the *central unit*,
which joins the clusters' models into one.

Nodes are the members of the algorithm's network, not processes. A process may run any number of nodes. All processes
run the fit in step, and each follows the decisions of the heads and of the central unit.

The rounds of consensus travel along the nodes' links. Sums and broadcasts are exact on any route, so they are counted
along a cluster's spanning tree, but carried by the processes' own collective operations.
"""
