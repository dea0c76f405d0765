"""The loader: a new kind of model is one module and one line, and no pickle slips through."""

import hashlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge.errors import InputError
from leakgauge.models import loader
from leakgauge.models.files import ModelFile
from leakgauge.models.target import LoadOptions

TOY_KIND = '''
import json

import numpy as np

from leakgauge.data.input_spec import InputSpec
from leakgauge.models.adapter import FileAdapter
from leakgauge.models.target import TargetModel


class LookupTable:
    """It is sure of the label of each row that it stores, and guesses for any other."""

    def __init__(self, rows):
        self.rows = {x: y for x, y in rows}

    def predict_proba(self, x):
        ill = np.array([0.01 + 0.98 * self.rows.get(value, 0.5) for value in x["x"]])
        return np.column_stack([1 - ill, ill])

    def outputs(self, records):
        return np.log(self.predict_proba(records.x))


class LookupAdapter(FileAdapter):
    suffixes = (".lookup",)

    def load_predictor(self, file, options):
        return LookupTable(json.loads(file.content))

    def load(self, source, options):
        table = self.load_predictor(source, options)
        expected = InputSpec(task="classification", classes=np.array([0, 1]))
        return TargetModel(name=source.name, fitted=lambda _: table, recipe=None, expected=expected)
'''


class Exploding:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


@pytest.fixture
def toy_kind(tmp_path, monkeypatch):
    (tmp_path / "toy_kind.py").write_text(TOY_KIND)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(loader, "ADAPTERS", ["toy_kind:LookupAdapter", *loader.ADAPTERS])


def test_a_new_kind_is_one_module_and_one_line(toy_kind, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.permutation(2000), "y": random.integers(2, size=2000)})
    train, holdout, path = rows[:1000], rows[1000:], tmp_path / "model.lookup"
    path.write_text(json.dumps(train.to_numpy().tolist()))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()

    report = leakgauge.audit(path, train, holdout, label="y", references=0, quiet=True).to_dict()
    assert report["findings"]["membership"]["status"] == "fail"
    assert report["provenance"]["model"]["file_sha256"] == digest
    assert (leakgauge.load(path).predict_proba(train).argmax(axis=1) == train["y"]).all()
    # The service has only the content of a sealed file.
    unsealed = ModelFile(path.name, path.read_bytes())
    assert loader.load_model(unsealed, LoadOptions()).sha256 == digest
    assert loader.load_network(path, LoadOptions()) is None
    with pytest.raises(InputError, match="--param is for built-in models"):
        loader.load_model(path, LoadOptions(param={"depth": 1}))
    with pytest.raises(InputError, match=r"not a built-in model, a \.lookup, "):
        loader.load_model("model.unknown", LoadOptions())


@pytest.mark.parametrize("name", ["model.pkl", "MODEL.PKL", "model.skops", "model.bin", "model"])
def test_no_name_gets_a_pickle_loaded_without_trust(name, tmp_path):
    (path := tmp_path / name).write_bytes(pickle.dumps(Exploding()))
    for source in (path, ModelFile.read(path)):
        with pytest.raises(InputError):
            loader.load_model(source, LoadOptions())
    with pytest.raises(InputError):
        loader.load_predictor(path, LoadOptions())
    assert loader.load_network(path, LoadOptions(trust_pickle=True)) is None


@pytest.mark.slow
def test_an_estimator_loads_without_torch():
    script = (
        "import sys; from leakgauge.models import loader, target\n"
        "loader.load_model('forest', target.LoadOptions()); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
