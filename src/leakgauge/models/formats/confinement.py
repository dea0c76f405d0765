"""Keeping a booster's training away from files, sockets and devices that its settings name.

A model's settings may come from a stranger's file, and a reference model is trained with them.
"""

import re
from collections.abc import Mapping
from typing import Any

# With their aliases.
_LIGHTGBM = frozenset(
    {
        *("machines", "nodes", "workers", "num_machines", "num_machine", "local_listen_port"),
        *("machine_list_filename", "machine_list_file", "machine_list", "mlist"),
        *("local_port", "port", "tree_learner", "tree", "tree_type", "tree_learner_type"),
        *("forcedsplits_filename", "forced_splits_filename", "forced_splits_file"),
        *("forced_splits", "fs", "forcedbins_filename", "parser_config_file"),
        *("config", "config_file", "task", "task_type", "device", "device_type"),
        *("data", "train", "train_data", "train_data_file", "data_filename"),
        *("valid", "test", "valid_data", "valid_data_file", "test_data", "test_data_file"),
        *("valid_filenames", "input_model", "model_input", "model_in"),
        *("output_model", "model_output", "model_out", "snapshot_freq", "save_period"),
        *("save_binary", "is_save_binary", "is_save_binary_file"),
        *("output_result", "predict_result", "prediction_result", "predict_name"),
        *("prediction_name", "pred_name", "name_pred", "convert_model", "convert_model_file"),
    }
)
# A callback may save checkpoints.
_XGBOOST = frozenset({"callbacks", "device", "gpu_id"})
_CATBOOST = frozenset(
    {
        *("train_dir", "allow_writing_files", "save_snapshot", "snapshot_file"),
        *("snapshot_interval", "input_borders", "output_borders", "eval_file_name"),
        *("fstr_regular_file", "fstr_internal_file", "training_options_file", "roc_file"),
        *("json_log", "profile_log", "learn_error_log", "test_error_log", "time_left_log"),
        *("meta", "result_model_file", "node_type", "node_port", "file_with_hosts"),
        *("task_type", "devices", "callback", "callbacks", "dictionaries"),
    }
)
_OUTSIDE = {"lightgbm": _LIGHTGBM, "xgboost": _XGBOOST, "catboost": _CATBOOST}


def outside_settings(library: str, settings: Mapping[str, Any]) -> list[str]:
    """The names of the `settings` with which training could reach outside its process."""
    names = _OUTSIDE.get(library, frozenset())
    return [
        name
        for name, value in settings.items()
        if name in names or (library == "lightgbm" and _smuggles(name, value))
    ]


def confined(library: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The `settings` without those, and with the library's own logs turned off."""
    outside = outside_settings(library, settings)
    kept = {name: value for name, value in settings.items() if name not in outside}
    return kept | {"allow_writing_files": False} if library == "catboost" else kept


def confine(estimator: Any) -> None:
    """Do the same to an unfitted estimator, if it is or extends a boosting library's class."""
    libraries = {base.__module__.partition(".")[0] for base in type(estimator).__mro__}
    for library in libraries & _OUTSIDE.keys():
        own = estimator.get_params(deep=False)
        if library == "catboost":
            # `set_params` cannot take a setting away.
            estimator._init_params = confined(library, own)
        else:
            estimator.set_params(**dict.fromkeys(outside_settings(library, own)))


def _smuggles(name: str, value: Any) -> bool:
    """LightGBM joins its settings into one text, so a space in one could start another."""
    if not re.fullmatch(r"\w+", str(name)):
        return True
    if callable(value) or isinstance(value, Mapping):
        return False
    return "=" in str(value) or (
        isinstance(value, list | tuple | set) and any(_smuggles(name, each) for each in value)
    )
