"""Reading the data of clients, any of which may lack classes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.core.arrays import Values
from leakgauge.core.columns import ColumnForm, Expected
from leakgauge.data import labels
from leakgauge.data.arrays import read_arrays
from leakgauge.data.features import Roles, column_of
from leakgauge.data.sources import Dataset, Source, is_image_folder, load
from leakgauge.data.tables import ReadOptions, read_table, to_frames


@dataclass(frozen=True, kw_only=True)
class Reading:
    roles: Roles
    task: str | None
    options: ReadOptions
    image_size: int | None

    def load(self, sources: Mapping[str, Source], expected: Expected | None = None) -> Dataset:
        wanted = (expected or Expected()).for_task(self.task)
        return load(
            sources,
            roles=self.roles,
            expected=wanted,
            options=self.options,
            image_size=self.image_size,
        )

    def classes(self, sources: Sequence[Any]) -> Expected:
        """Those of all the sources, since a site may lack any class, or hold only one."""
        if self.task == "regression" or (found := self._labels(sources)) is None:
            return Expected()
        if self.task is None and labels.task_of(found) == "regression":
            return Expected(task="regression")
        if len(pd.unique(found)) == 1:
            # A second class, which no record has and so the site never offers.
            only = found[0]
            found = np.array([only, f"not {only}" if isinstance(only, str) else not only])
        return Expected(
            task="classification", classes=labels.encode([found], ["The data"], None)[0]
        )

    def _labels(self, sources: Sequence[Any]) -> Values | None:
        """None where the full reading has more to say."""
        label, parts = self.roles.label, list[Any]()
        paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
        if paths and all(path.suffix.lower() == ".npz" for path in paths):
            parts = [next(iter(read_arrays(path, ["y"]))).ravel() for path in paths]
        elif paths and label is not None and not any(map(is_image_folder, paths)):
            tables = [read_table(path, self.options) for path in paths]
            forms = {label: ColumnForm(known=("None", "none"))}
            parts = [
                y[label] for y in to_frames(tables, [label], forms=forms, options=self.options)
            ]
        elif label is not None and all(isinstance(source, pd.DataFrame) for source in sources):
            parts = [column_of(source, label, "A client's data") for source in sources]
        elif all(isinstance(source, tuple) and len(source) == 2 for source in sources):
            parts = [np.ravel(source[1]) for source in sources]
        known = [pd.Series(part).dropna() for part in parts]
        return labels.as_labels(pd.concat(known), "The data") if sum(map(len, known)) else None
