import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from leakgauge.data.neighbours import embed, nearest_neighbours


def test_finds_nearly_all_true_neighbours():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(5000, 6))
    apart = cdist(points, points) + np.diag(np.full(5000, np.inf))
    found = nearest_neighbours(points, rng)
    assert np.mean(found.index[:, 0] == apart.argmin(axis=1)) > 0.97
    np.testing.assert_allclose(found.distance, np.take_along_axis(apart, found.index, 1), atol=1e-6)


def test_a_record_is_never_its_own_neighbour_even_among_duplicates():
    found = nearest_neighbours(np.zeros((900, 2)), np.random.default_rng(0))
    assert (found.index != np.arange(900)[:, None]).all()


def test_embedding_ignores_units_and_separates_categories():
    frame = pd.DataFrame({"a": [1.0, 2, 3, np.nan], "b": ["x", "x", "y", None]})
    points = embed(frame, 0)
    np.testing.assert_allclose(points, embed(frame.assign(a=np.exp(frame.a)), 0))
    assert np.linalg.norm(points[1] - points[0]) < np.linalg.norm(points[1] - points[2])
