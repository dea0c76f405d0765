"""What a result was made from."""

import numpy as np
from pydantic import JsonValue

from leakgauge.core.arrays import Mask
from leakgauge.data.sources import Dataset
from leakgauge.models.saved import Product


def of_data(data: Dataset, member: Mask) -> dict[str, JsonValue]:
    """`member` marks the training rows."""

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


def of_private_data(data: Dataset) -> dict[str, JsonValue]:
    """For a report beside a private model, where a hash or an exact count would undo its ε."""
    return {
        "train": {"source": data.names[0]},
        "holdout": {"source": data.names[-1]},
        "features": data.features,
    }


def of_task(data: Dataset) -> dict[str, JsonValue]:
    task = "regression" if data.records.classes is None else "classification"
    return {"task": task, "label": data.label, "person": data.person}


def of_product(name: str, recipe: str, product: Product) -> dict[str, JsonValue]:
    saved_as = next(iter(product.files))
    return {"name": name, "recipe": recipe, "saved_as": saved_as, "file_sha256": product.sha256}
