import os

import joblib
import pytest
import skops.io
from samples import blobs, forest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from leakgauge import InputError, load


class Marker:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["m.joblib", "m.pkl", "m.PKL"])
def test_a_pickle_runs_only_with_the_flag(tmp_path, name):
    joblib.dump(Marker(tmp_path / "ran"), tmp_path / name)
    with pytest.raises(InputError, match=r"runs any code.*trust_pickle=True"):
        load(tmp_path / name, trust_pickle=False, trust_type=())
    assert not (tmp_path / "ran").exists()
    load(tmp_path / name, trust_pickle=True, trust_type=())
    assert (tmp_path / "ran").exists()


def test_a_pickle_named_skops_is_not_unpickled(tmp_path):
    joblib.dump(Marker(tmp_path / "ran"), tmp_path / "m.skops")
    with pytest.raises(InputError, match="cannot be loaded"):
        load(tmp_path / "m.skops", trust_pickle=True, trust_type=())
    assert not (tmp_path / "ran").exists()


def test_an_unusual_type_must_be_named(tmp_path):
    model = make_pipeline(FunctionTransformer(abs), forest()).fit(*blobs(50))
    skops.io.dump(model, tmp_path / "m.skops")
    with pytest.raises(InputError, match=r"'builtins.abs'.*trust_type="):
        load(tmp_path / "m.skops", trust_pickle=False, trust_type=())
    loaded = load(tmp_path / "m.skops", trust_pickle=False, trust_type=["builtins.abs"])
    assert loaded.score(*blobs(50)) == model.score(*blobs(50))
