"""Reading XGBoost's trees."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from leakgauge.models.candidates import Candidates, UnreadableModelError
from leakgauge.models.trees import boosting as losses
from leakgauge.models.trees.boosting import BoostedTree, BoostingConfig, Derivatives, replay
from leakgauge.models.trees.ensemble import Ensemble, RowSampling, Tree, as_numbers, rounding_error
from leakgauge.stats.arrays import Floats, Values

_ROUNDS_AT_ONCE = 50
_LOGISTIC = ("binary:logistic", "binary:logitraw", "reg:logistic")


def read(model: Any, candidates: Candidates) -> Ensemble | None:
    """None for the linear booster. Rounds after the best one count, since the file holds them."""
    from xgboost import DMatrix

    booster, y = model.get_booster(), candidates.y
    learner = json.loads(booster.save_raw("json"))["learner"]
    if (kind := learner["gradient_booster"]["name"]) == "gblinear":
        return None
    if kind != "gbtree":
        raise UnreadableModelError(f"the {kind} booster rescales earlier trees at random")
    stored, settings = learner["gradient_booster"]["model"], _settings(model)
    trees, starts = stored["trees"], stored["iteration_indptr"]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        raise UnreadableModelError("its leaves hold vectors")
    data = DMatrix(candidates.x, missing=model.missing, enable_categorical=True)
    data.feature_names = booster.feature_names
    in_node, bag = settings["tree_method"] == "exact", RowSampling(float(settings["subsample"]))
    covered = any(_shape(t, y[:0]).adds_up(np.array(t["sum_hessian"])) for t in trees)

    def rounds() -> Iterator[list[BoostedTree]]:
        for first in range(0, len(starts) - 1, _ROUNDS_AT_ONCE):
            last = min(first + _ROUNDS_AT_ONCE, len(starts) - 1)
            leaves = booster[first:last].predict(data, pred_leaf=True).reshape(len(y), -1)
            for at in range(first, last):
                yield [
                    BoostedTree(
                        tree=_shape(trees[t], leaves[:, t - starts[first]], bag, in_node=in_node),
                        output=stored["tree_info"][t],
                        value=np.array(trees[t]["split_conditions"]),
                        count=None,
                        cover=np.array(trees[t]["sum_hessian"]) if covered else None,
                    )
                    for t in range(starts[at], starts[at + 1])
                ]

    start = booster.predict(data, output_margin=True, iteration_range=(0, 1))
    start = start.reshape(len(y), -1).astype(np.float64)
    for boosted in next(rounds()):
        start[:, boosted.output] -= boosted.value[boosted.tree.leaf]
    objective = "custom" if callable(model.objective) else learner["objective"]["name"]
    weighted = objective in (*_LOGISTIC, "reg:squarederror")
    quantile = 0.5 if objective == "reg:absoluteerror" else None
    if objective == "reg:quantileerror":
        quantile = float(np.ravel(model.get_params()["quantile_alpha"])[0])
    values = (np.array(t["split_conditions"])[np.array(t["left_children"]) < 0] for t in trees)
    boosting = BoostingConfig(
        derivatives=_derivatives(objective, y, settings),
        start=start,
        y=y,
        weights=candidates.sample_weights
        * np.where(weighted & (y == 1), float(settings.get("scale_pos_weight", 1)), 1.0),
        rate=float(settings["learning_rate"]) / int(settings["num_parallel_tree"]),
        l1=float(settings["reg_alpha"]),
        l2=float(settings["reg_lambda"]),
        max_step=float(settings["max_delta_step"]),
        quantile=quantile,
        rounding=0.0 if covered else rounding_error(values),
        exact=not model.monotone_constraints and settings["sampling_method"] == "uniform",
    )
    return Ensemble(
        x=as_numbers(candidates.x, np.float32),
        trees=replay(rounds(), boosting),
        edges={} if in_node else _edges(trees),
        precision=float(np.finfo(np.float32).eps),
    )


def _settings(model: Any) -> dict[str, Any]:
    """The booster's settings. A reloaded one forgets them, so the estimator's come first."""
    config = json.loads(model.get_booster().save_config())["learner"]
    settings: dict[str, Any] = {}
    for section in (*config["objective"].values(), *config["gradient_booster"].values()):
        if isinstance(section, dict):
            settings |= section
    aliases = {"eta": "learning_rate", "lambda": "reg_lambda", "alpha": "reg_alpha"}
    given = {aliases.get(k, k): v for k, v in model.get_xgb_params().items() if v is not None}
    return settings | given


def _shape(
    stored: Mapping[str, Any],
    leaf: Values,
    bag: RowSampling | None = None,
    *,
    in_node: bool = False,
) -> Tree:
    left = np.array(stored["left_children"])
    numeric = in_node & (left >= 0) & (np.array(stored["split_type"]) == 0)
    return Tree(
        left=left,
        right=np.array(stored["right_children"]),
        feature=np.where(left >= 0, stored["split_indices"], 0),
        threshold=np.where(numeric, np.array(stored["split_conditions"], np.float32), np.nan),
        leaf=leaf.astype(np.intp),
        bag=bag or RowSampling(),
    )


def _edges(trees: list[dict[str, Any]]) -> dict[int, Floats]:
    edges = defaultdict(set)
    for stored in trees:
        tree = _shape(stored, np.zeros(0), in_node=True)
        for node in np.flatnonzero(np.isfinite(tree.threshold)):
            edges[int(tree.feature[node])].add(float(tree.threshold[node]))
    return {feature: np.array(sorted(values)) for feature, values in edges.items()}


def _derivatives(objective: str, y: Values, settings: Mapping[str, Any]) -> Derivatives:
    if objective in _LOGISTIC:
        return losses.logistic(y[:, None])
    if objective in ("multi:softprob", "multi:softmax"):
        return losses.multinomial(y, 2.0)
    if objective in ("reg:squarederror", "reg:absoluteerror", "reg:quantileerror"):
        return losses.squared_error(y)
    if objective == "count:poisson":
        return losses.tweedie(y, 1.0, np.exp(float(settings["max_delta_step"])))
    if objective in ("reg:gamma", "reg:tweedie"):
        return losses.tweedie(y, float(settings.get("tweedie_variance_power", 2.0)))
    if objective == "reg:pseudohubererror":

        def pseudo_huber(raw: Floats) -> tuple[Floats, Floats]:
            error = raw - y[:, None]
            scale = np.hypot(1, error / float(settings["huber_slope"]))
            return error / scale, scale**-3

        return pseudo_huber
    raise UnreadableModelError(f"its objective, {objective}, cannot be replayed")
