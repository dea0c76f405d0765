"""The name under which a model in another library's own format is written."""

import os
from pathlib import Path

from leakgauge.models.formats.catboost import CatBoostAdapter
from leakgauge.models.formats.lightgbm import LightGBMAdapter
from leakgauge.models.formats.onnx import OnnxAdapter
from leakgauge.models.formats.xgboost import XGBoostAdapter


def own_file_name(model: object) -> str | None:
    """The name for a copy of this file or object, or None if it has no format of its own."""
    given = Path(model).suffix.lower() if isinstance(model, str | os.PathLike) else None
    for adapter in (XGBoostAdapter(), LightGBMAdapter(), CatBoostAdapter(), OnnxAdapter()):
        if given in adapter.suffixes or adapter.accepts(model):
            return f"model{given or adapter.suffixes[0]}"
    return None
