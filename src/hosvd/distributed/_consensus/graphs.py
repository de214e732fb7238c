"""The graphs whose edges say which nodes of a cluster can exchange messages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
import scipy.sparse

from hosvd._runtime.options import check_choice, check_count
from hosvd._runtime.typing import Array, Shape

TOPOLOGIES = ("hamming", "complete", "mesh", "ring", "path")
# A limit on one graph, because planning a consensus takes all eigenvalues of a dense matrix of this order.
MOST_NODES = 4096


def check_grid(grid: Any, name: str = "grid") -> Shape:
    if isinstance(grid, np.ndarray):
        grid = grid.tolist()
    if not isinstance(grid, Sequence) or isinstance(grid, str | bytes) or not grid:
        raise TypeError(
            f"{name} must list the number of blocks along each mode, such as (4, 4), got {grid!r}"
        )
    counts = tuple(check_count(f"{name}[{axis}]", count) for axis, count in enumerate(grid))
    if math.prod(counts) > MOST_NODES:
        raise ValueError(f"{name}={counts} has more than {MOST_NODES} nodes: use more clusters of fewer")
    return counts


def adjacency(topology: str, grid: Sequence[int]) -> Array:
    """The adjacency matrix of a named graph on a grid of nodes, which are numbered in C order.

    Parameters
    ----------
    topology : {"hamming", "complete", "mesh", "ring", "path"}
        "hamming" links nodes that differ in exactly one coordinate, "mesh" those that differ in it by 1, and
        "complete" all nodes. "path" winds through the grid row by row, and "ring" also joins its two ends.
    grid : sequence of int
        The number of nodes along each axis.

    Returns
    -------
    ndarray of bool, of shape (nodes, nodes)
        A symmetric matrix with a false diagonal, where `nodes` is the product of `grid`.

    Raises
    ------
    TypeError
        If `grid` is not a sequence of integers.
    ValueError
        If `topology` is unknown, a size is below 1, or there are more than 4096 nodes.

    See Also
    --------
    Consensus : Averaging on such a graph.

    Examples
    --------
    >>> from hosvd.distributed import adjacency
    >>> adjacency("hamming", (4, 4)).sum(0).tolist() == [6] * 16
    True
    """
    check_choice("topology", topology, TOPOLOGIES)
    grid = check_grid(grid)
    count = math.prod(grid)
    nodes = np.arange(count).reshape(grid)
    links = np.full((count, count), topology == "complete")
    if topology in ("path", "ring"):
        walk = _winding(nodes)
        links[walk[:-1], walk[1:]] = True
        links[walk[-1], walk[0]] = topology == "ring"
    else:
        for axis, size in enumerate(grid):
            lines = np.moveaxis(nodes, axis, 0)
            for gap in range(1, size if topology == "hamming" else 2):
                links[lines[:-gap], lines[gap:]] = True
    return check_adjacency(links | links.T, "topology")


def _winding(nodes: Array) -> Array:
    """All nodes of a grid in serpentine order, in which consecutive nodes are neighbours."""
    if nodes.ndim == 1:
        return nodes
    return np.concatenate([_winding(layer)[:: -1 if index % 2 else 1] for index, layer in enumerate(nodes)])


def check_adjacency(matrix: Any, name: str) -> Array:
    """Check that `matrix` describes a connected, undirected graph, and return a boolean copy without loops."""
    values: Any = matrix if scipy.sparse.issparse(matrix) else np.asarray(matrix)
    if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.shape[0]:
        raise ValueError(
            f"{name} must be a square adjacency matrix with a row for each node, got shape {values.shape}"
        )
    if values.shape[0] > MOST_NODES:
        raise ValueError(f"{name} has {values.shape[0]} nodes: a graph may have at most {MOST_NODES}")
    values = values.toarray() if scipy.sparse.issparse(values) else values
    if values.dtype.kind not in "biuf" or not np.all(np.isfinite(values) & (values >= 0)):
        raise ValueError(f"{name} must hold a positive number where two nodes are linked, and 0 elsewhere")
    links: Array = values != 0
    np.fill_diagonal(links, False)
    if (links != links.T).any():
        first, second = np.argwhere(links & ~links.T)[0]
        raise ValueError(f"{name} must be symmetric: it links node {first} to node {second}, but not back")
    if (apart := unreachable(links)) is not None:
        raise ValueError(f"{name} is not connected: no path leads from node 0 to node {apart}. Add links")
    return links


def unreachable(links: Array) -> int | None:
    """The first node to which no path leads from node 0, or None if the graph is connected."""
    count, labels = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(links), directed=False)
    return int(np.argmax(labels != labels[0])) if count > 1 else None
