"""The parts of a report's provenance that describe its data, its task and its model."""

import numpy as np
from pydantic import JsonValue

from leakgauge.data.sources import Dataset
from leakgauge.models.files import ModelArtifact
from leakgauge.stats.arrays import Mask


def data_provenance(data: Dataset, member: Mask) -> dict[str, JsonValue]:
    """Describe the training set, which `member` marks, and the holdout, with counts and hashes."""

    def part(at: int, rows: Mask) -> JsonValue:
        records = data.records.take(np.flatnonzero(rows))
        people = None if records.person is None else len(records.units)
        return {
            "source": data.names[at],
            "encoding": data.encodings.get(at),
            "records": len(records),
            "people": people,
            "sha256": records.digest(),
        }

    return {
        "train": part(0, member),
        "holdout": None if member.all() else part(len(data.names) - 1, ~member),
        "features": data.features,
    }


def private_data_provenance(data: Dataset) -> dict[str, JsonValue]:
    """Describe a private model's data by name only. A hash or an exact count would undo its ε."""
    return {
        "train": {"source": data.names[0]},
        "holdout": {"source": data.names[-1]},
        "features": data.features,
    }


def task_provenance(data: Dataset) -> dict[str, JsonValue]:
    task = "regression" if data.records.classes is None else "classification"
    return {"task": task, "label": data.label, "person": data.person}


def model_provenance(name: str, recipe: str, product: ModelArtifact) -> dict[str, JsonValue]:
    saved_as = next(iter(product.files))
    return {"name": name, "recipe": recipe, "saved_as": saved_as, "file_sha256": product.sha256}
