import itertools

import numpy as np
import pytest
from federated.parties import identity
from scipy.sparse.csgraph import connected_components
from scipy.stats import hypergeom

from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.secagg import graph as graphs
from leakgauge.federated.secagg.graph import NeighbourGraph, abort_chance


def graph_of(count, share=0.55, server=None):
    members = [identity(f"c{i}").member for i in range(count)]
    roster = Roster.of((server or identity("server")).member, members)
    return NeighbourGraph(roster, [member.name for member in members], share)


@pytest.mark.parametrize("count", [2, 3, 4, 20, 33, 64, 100])
@pytest.mark.parametrize("share", [0.5, 0.55, 0.67, 1.0])
def test_neighbours_are_mutual_and_the_threshold_is_above_half(count, share):
    graph = graph_of(count, share)
    holders = {name: set(graph.holders(name)) for name in graph.ring}
    assert graph.size / 2 < graph.threshold <= graph.size
    assert count / 2 < graph.quorum <= count
    for name, peers in holders.items():
        assert name in peers
        assert len(peers) == graph.size
        assert all(name in holders[peer] for peer in peers)


def test_neither_the_servers_key_nor_the_cohorts_order_moves_the_graph():
    graph = graph_of(40)
    roster = Roster.of(Identity.generate("other").member, [identity(n).member for n in graph.ring])
    assert NeighbourGraph(roster, sorted(graph.ring, reverse=True), 0.55).ring == graph.ring


@pytest.mark.parametrize(
    "row",
    [
        (3, 3, 2, 1, 0),
        (4, 4, 3, 1, 1),
        (10, 10, 6, 4, 1),
        (20, 20, 12, 8, 3),
        (50, 35, 20, 15, 3),
        (100, 67, 37, 30, 5),
        (300, 175, 97, 78, 17),
        (1000, 323, 178, 145, 31),
    ],
)
def test_the_documented_bounds(row):
    count, graph = row[0], graph_of(row[0])
    assert (count, graph.size, graph.threshold, graph.dropouts, graph.colluders) == row
    dropped = int(0.3 * count)
    chance = count * hypergeom.sf(graph.dropouts, count, graph.size, dropped)
    assert abort_chance(count, graph.size, graph.threshold, dropped) == pytest.approx(
        chance, 1e-9, 0
    )
    assert chance <= 1e-9


def test_no_choice_of_dropouts_and_colluders_within_the_bound_cuts_a_small_ring(monkeypatch):
    monkeypatch.setattr(graphs, "holders_of", lambda clients, share: 7)
    graph = graph_of(14, 0.75)
    assert (graph.threshold, graph.colluders) == (6, 3)
    linked = np.array([[b in graph.holders(a) for b in graph.ring] for a in graph.ring])

    def can_cut(colluders):
        for dropped in itertools.chain(*(itertools.combinations(range(14), k) for k in range(3))):
            left = [i for i in range(14) if i not in dropped]
            names = [graph.ring[i] for i in left]
            # The ring looks the same from everywhere, so let the first dropout be the first client.
            if dropped[:1] in ((), (0,)) and graph.covers(names, names):
                for honest in itertools.combinations(left, len(left) - colluders):
                    if connected_components(linked[np.ix_(honest, honest)])[0] > 1:
                        return True
        return False

    assert not can_cut(graph.colluders)
    assert can_cut(graph.colluders + 1)
