import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from rsx_ray.graphs.matching import match
from rsx_ray.traces.fixes import directions
from tests.helpers import graphs


@given(graphs, st.integers(0, 99))
def test_matching_against_shapely(graph, seed):
    rng = np.random.default_rng(seed)
    xy, direction = rng.uniform(-30, 230, (80, 2)), directions(rng.uniform(0, 360, 80))
    edge, sense = match(graph.segments, xy, direction, 15)
    alignment = direction @ (np.diff(graph.segments, axis=1)[:, 0] / graph.lengths[:, None]).T
    distance = shapely.distance(shapely.points(xy)[:, None], shapely.linestrings(graph.segments))
    nearest = np.where(np.abs(alignment) >= 0.7, distance, np.inf).min(axis=1, initial=np.inf)
    found = np.flatnonzero(nearest < 15)
    assert np.flatnonzero(edge >= 0).tolist() == found.tolist()
    assert distance[found, edge[found]] == pytest.approx(nearest[found])
    assert (sense[found] == np.sign(alignment[found, edge[found]])).all()


@given(graphs, st.integers(0, 99))
def test_turned_chains_run_backwards(graph, seed):
    chains = graph.chains()
    chosen = np.random.default_rng(seed).random(len(chains)) < 0.5
    (before, chain), (after, _) = chains.vertices(), chains.turned(chosen).vertices()
    for number, back in enumerate(chosen):
        assert (
            after[chain == number].tolist()
            == before[chain == number][:: -1 if back else 1].tolist()
        )
