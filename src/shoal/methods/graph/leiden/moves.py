"""The two phases of the Leiden algorithm that visit nodes: local moving and refinement.

A node of degree d, with edges of weight w to a group whose other nodes have the total degree D,
adds w - penalty × d × D to the quality by being in that group. The penalty is the resolution over
the sum of all degrees, and the quality is then modularity, up to a constant factor and term.
"""

import numpy as np

from shoal.core.cancellable import is_cancelled, run_cancellable
from shoal.core.jit.compile import kernel, routine
from shoal.core.rows import Array
from shoal.core.simd.intrinsics import as_int, item, unsigned
from shoal.methods.graph.leiden.network import (
    Network,
    Tally,
    new_tally,
    prefetch_edges,
    tally_edges,
)

TASK = "Finding communities"

# A move must gain this share of the node's degree, or rounding could move a node to and fro.
_LEAST_GAIN = 1e-10
_OPERATIONS_PER_EDGE = 16
_PREFETCH_AHEAD = 4  # nodes: enough to hide the wait for their edges


def move_nodes(
    network: Network, communities: Array, penalty: float, order: Array, passes: float
) -> None:
    """Move nodes to their best communities, first in `order` and then as their neighbours move.

    `communities` is changed in place. Its numbers are below that of the nodes. It stops early
    after as many visits as `passes` over all nodes would make.
    """
    n = network.n_nodes
    volumes = np.zeros(n)
    sizes = np.zeros(n, np.int32)
    unused = np.empty(n, np.int32)
    queue = np.zeros(n + 1, np.int32)
    queue[:n] = order
    workspace = volumes, sizes, unused, queue, np.empty(n, np.uint8), new_tally(n)

    def run(flags: Array) -> None:
        _move_nodes(network, communities, penalty, float(passes * n), *workspace, flags)

    run_cancellable(run, TASK, n, _OPERATIONS_PER_EDGE * len(network.ends))


@kernel
def _move_nodes(
    network: Network,
    communities: Array,
    penalty: float,
    visits_left: float,
    volumes: Array,
    sizes: Array,
    unused: Array,
    queue: Array,
    is_queued: Array,
    tally: Tally,
    flags: Array,
) -> None:
    """`queue` is a ring with one spare place, and `unused` a stack of the empty communities."""
    last = len(communities)
    for node in range(last):
        volumes[unsigned(item(communities, node))] += item(network.degrees, node)
        sizes[unsigned(item(communities, node))] += 1
        is_queued[unsigned(node)] = 1
    n_unused = 0
    for community in range(last):
        unused[unsigned(n_unused)] = community
        n_unused += item(sizes, community) == 0
    head = 0
    tail = last
    while head != tail and visits_left > 0 and not is_cancelled(flags):
        visits_left -= 1
        prefetch_edges(network, item(queue, min(head + _PREFETCH_AHEAD, last)))
        node = as_int(item(queue, head))
        head = head + 1 if head < last else 0
        is_queued[unsigned(node)] = 0
        own = as_int(item(communities, node))
        degree = item(network.degrees, node)
        cost = penalty * degree
        count = tally_edges(network, node, communities, tally, as_int(0))
        volumes[unsigned(own)] -= degree
        best = own
        best_gain = item(tally.weights, own) - cost * item(volumes, own) + _LEAST_GAIN * degree
        for at in range(count):
            other = as_int(item(tally.groups, at))
            gain = item(tally.weights, other) - cost * item(volumes, other)
            tally.weights[unsigned(other)] = 0
            best = other if gain > best_gain else best
            best_gain = max(gain, best_gain)
        if best_gain < 0 and item(sizes, own) > 1:  # it is better off alone
            n_unused -= 1
            best = item(unused, n_unused)
        volumes[unsigned(best)] += degree
        if best == own:
            continue
        communities[unsigned(node)] = best
        sizes[unsigned(best)] += 1
        sizes[unsigned(own)] -= 1
        if item(sizes, own) == 0:
            unused[unsigned(n_unused)] = own
            n_unused += 1
        for edge in range(item(network.starts, node), item(network.starts, node + 1)):
            end = item(network.ends, edge)
            is_new = (item(is_queued, end) == 0) & (item(communities, end) != best)
            is_queued[unsigned(end)] |= is_new
            queue[unsigned(tail)] = end
            tail += is_new
            tail = tail if tail <= last else 0


def refine(
    network: Network, communities: Array, penalty: float, order: Array
) -> tuple[Array, Array]:
    """Split communities into connected pieces. Return each node's piece and each piece's community.

    From single nodes, each that is still alone joins the best piece in its community. Pieces and
    communities are numbered in order of first appearance.
    """
    n = network.n_nodes
    pieces = np.arange(n, dtype=np.int32)
    of_pieces = np.empty(n, np.int32)
    workspace = network.degrees.copy(), np.ones(n, np.uint8), new_tally(n)
    count = _refine(network, communities, penalty, order, pieces, of_pieces, *workspace)
    return pieces, of_pieces[:count]


@kernel
def _refine(
    network: Network,
    communities: Array,
    penalty: float,
    order: Array,
    pieces: Array,
    of_pieces: Array,
    volumes: Array,
    is_alone: Array,
    tally: Tally,
) -> int:
    """Until the end, a piece has the number of one of its nodes. Return the number of pieces."""
    for position in range(len(order)):
        node = as_int(item(order, position))
        if not item(is_alone, node):
            continue
        own = item(communities, node)
        cost = penalty * item(network.degrees, node)
        best = node
        best_gain = 0.0
        for at in range(tally_edges(network, node, pieces, tally, as_int(0))):
            piece = as_int(item(tally.groups, at))
            gain = item(tally.weights, piece) - cost * item(volumes, piece)
            gain *= item(communities, piece) == own
            tally.weights[unsigned(piece)] = 0
            best = piece if gain > best_gain else best
            best_gain = max(gain, best_gain)
        if best != node:
            pieces[unsigned(node)] = best
            volumes[unsigned(best)] += item(network.degrees, node)
            is_alone[unsigned(best)] = 0
    n_pieces = _renumber(pieces, len(pieces), tally.groups)
    for node in range(len(pieces)):
        of_pieces[unsigned(item(pieces, node))] = item(communities, node)
    _renumber(of_pieces, n_pieces, tally.groups)
    return n_pieces


@routine
def _renumber(labels: Array, length: int, numbers: Array) -> int:
    """Number the first `length` labels in order of first appearance, and count the different ones.

    `numbers` is a workspace with a place for every label. On the many small networks of a search,
    `by_first_appearance` would take longer than the moves.
    """
    for label in range(len(numbers)):
        numbers[unsigned(label)] = -1
    count = 0
    for at in range(length):
        old = unsigned(item(labels, at))
        if numbers[old] < 0:
            numbers[old] = count
            count += 1
        labels[unsigned(at)] = numbers[old]
    return count
