"""Which names a .skops file may use, and in which roles.

skops trusts a name in every role at once, and most of its node types call the name that they are
given. Here a name is trusted only under the node type that an honest file gives it. A callable is
also tied to the attributes that hold it in an honest file, since a class calls some of its own
attributes while it is restored: `TreePredictor` calls `nodes.astype`.

The trees hold raw indices that compiled code follows unchecked, so a crafted file can still crash
the process.
"""

from collections.abc import Collection, Iterator
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils import all_estimators

Node = dict[str, Any]
"""An entry of the file's schema.json."""
Places = frozenset[str]
"""The attributes or keys under which a node stands."""

# Two places that are not attributes. What stands there can be called while the file loads.
_KEY_TYPE, _FACTORY = "the type of a key", "the default of a dict"

_KERNELS = "kernel kernel_ kernels k1 k2 metric"
_SCORERS = "scoring scorer_ _scorer _scorers _curve_scorer owner"
_TRANSFORMS = "func inverse_func"
_TYPES = f"dtype dtype_include dtype_exclude analyzer preprocessor tokenizer {_TRANSFORMS}"
_UFUNCS = f"{_TRANSFORMS} weights"
_LOSSES = """
    CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfGammaLoss CyHalfMultinomialLoss
    CyHalfPoissonLoss CyHalfSquaredError CyHalfTweedieLoss CyHalfTweedieLossIdentity CyHuberLoss
    CyPinballLoss"""
_DISTANCES = """
    BrayCurtis Canberra Chebyshev Dice Euclidean Hamming Haversine Jaccard Kulsinski Mahalanobis
    Manhattan Matching Minkowski RogersTanimoto RussellRao SEuclidean SokalMichener SokalSneath"""
_SCALARS = " ".join({kind.__name__ for kind in np.sctypeDict.values()} | {"bool", "bool_"})

# Node type, then module, then names. None of these is callable, so each may stand anywhere.
_DATA = {
    "BytearrayNode": {"builtins": "bytearray"},
    "BytesNode": {"builtins": "bytes"},
    "DefaultDictNode": {"collections": "defaultdict"},
    "DictNode": {"builtins": "dict", "collections": "OrderedDict", "sklearn.utils._bunch": "Bunch"},
    "DTypeNode": {"numpy": "dtype"},
    "JsonNode": {"builtins": "str"},
    "ListNode": {"builtins": "list"},
    "LossNode": {
        "_loss": _LOSSES,
        "sklearn._loss._loss": _LOSSES,
        "sklearn.linear_model._sgd_fast": """
            EpsilonInsensitive Hinge ModifiedHuber SquaredEpsilonInsensitive SquaredHinge""",
    },
    "MaskedArrayNode": {"numpy.ma": "MaskedArray", "numpy.ma.core": "MaskedArray"},
    "NdArrayNode": {"numpy": f"ndarray {_SCALARS}"},
    "RandomGeneratorNode": {"numpy.random._generator": "Generator"},
    "RandomStateNode": {"numpy.random.mtrand": "RandomState"},
    "SetNode": {"builtins": "set"},
    "SliceNode": {"builtins": "slice"},
    "SparseMatrixNode": {
        f"scipy.sparse._{form}": f"{form}_array {form}_matrix"
        for form in ("bsr", "coo", "csc", "csr", "dia")
    },
    "TreeNode": {"sklearn.tree._tree": "Tree"},
    "TupleNode": {"builtins": "tuple", "sklearn.impute._iterative": "_ImputerTriplet"},
    # scikit-learn's public estimators are added to these.
    "ObjectNode": {
        "builtins": "object",
        "imblearn.base": "FunctionSampler",
        "imblearn.combine._smote_enn": "SMOTEENN",
        "imblearn.combine._smote_tomek": "SMOTETomek",
        "imblearn.ensemble._bagging": "BalancedBaggingClassifier",
        "imblearn.ensemble._easy_ensemble": "EasyEnsembleClassifier",
        "imblearn.ensemble._forest": "BalancedRandomForestClassifier",
        "imblearn.ensemble._weight_boosting": "RUSBoostClassifier",
        "imblearn.over_sampling._adasyn": "ADASYN",
        "imblearn.over_sampling._random_over_sampler": "RandomOverSampler",
        "imblearn.over_sampling._smote.base": "SMOTE SMOTEN SMOTENC",
        "imblearn.over_sampling._smote.cluster": "KMeansSMOTE",
        "imblearn.over_sampling._smote.filter": "BorderlineSMOTE SVMSMOTE",
        "imblearn.pipeline": "Pipeline",
        "imblearn.under_sampling._prototype_generation._cluster_centroids": "ClusterCentroids",
        **{
            f"imblearn.under_sampling._prototype_selection.{module}": names
            for module, names in {
                "_condensed_nearest_neighbour": "CondensedNearestNeighbour",
                "_edited_nearest_neighbours": """
                    AllKNN EditedNearestNeighbours RepeatedEditedNearestNeighbours""",
                "_instance_hardness_threshold": "InstanceHardnessThreshold",
                "_nearmiss": "NearMiss",
                "_neighbourhood_cleaning_rule": "NeighbourhoodCleaningRule",
                "_one_sided_selection": "OneSidedSelection",
                "_random_under_sampler": "RandomUnderSampler",
                "_tomek_links": "TomekLinks",
            }.items()
        },
        "lightgbm.basic": "Booster",
        "lightgbm.sklearn": "LGBMClassifier LGBMRegressor",
        "sklearn._loss.link": """
            HalfLogitLink IdentityLink Interval LogitLink LogLink MultinomialLogit""",
        "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration _TemperatureScaling",
        "sklearn.cluster._bisect_k_means": "_BisectingTree",
        "sklearn.compose._column_transformer": "_RemainderColsList",
        "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
        "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
        "sklearn.gaussian_process._gpc": "_BinaryGaussianProcessClassifierLaplace",
        "sklearn.impute._iterative": "IterativeImputer",
        "sklearn.metrics._dist_metrics": " ".join(
            f"{name}Distance{bits}" for name in _DISTANCES.split() for bits in (32, 64)
        ),
        "sklearn.model_selection._search_successive_halving": """
            HalvingGridSearchCV HalvingRandomSearchCV""",
        "sklearn.model_selection._split": """
            _CVIterableWrapper GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut
            LeavePGroupsOut LeavePOut PredefinedSplit RepeatedKFold RepeatedStratifiedKFold
            ShuffleSplit StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit
            TimeSeriesSplit""",
        "sklearn.multiclass": "_ConstantPredictor",
        "sklearn.neighbors._ball_tree": "BallTree",
        "sklearn.neighbors._kd_tree": "KDTree",
        "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
        "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
        "xgboost.callback": "EarlyStopping",
        "xgboost.core": "Booster",
        "xgboost.sklearn": "XGBClassifier XGBRegressor XGBRFClassifier XGBRFRegressor",
    },
}

_METRICS = "_score_func eval_metric"
# Node type, the attributes where the names may stand, module and names.
_PLACED = (
    ("ConstructorFromReduceNode", "param_grid param_distributions", "builtins", "range"),
    # Saved models name this function, so it cannot move.
    ("FunctionNode", "func", "leakgauge.data.plain", "plain_table"),
    ("FunctionNode", f"pooling_func strategy {_TRANSFORMS}", "numpy", "mean median"),
    ("FunctionNode", _TRANSFORMS, "numpy", "nan_to_num"),
    ("FunctionNode", "_asarray", "scipy._lib.array_api_compat.numpy._aliases", "asarray"),
    (
        "FunctionNode",
        "_kmeans_single",
        "sklearn.cluster._kmeans",
        "_kmeans_single_elkan _kmeans_single_lloyd",
    ),
    (
        "FunctionNode",
        "score_func",
        "sklearn.feature_selection._mutual_info",
        "mutual_info_classif mutual_info_regression",
    ),
    (
        "FunctionNode",
        "score_func",
        "sklearn.feature_selection._univariate_selection",
        "chi2 f_classif f_regression r_regression",
    ),
    (
        "FunctionNode",
        _METRICS,
        "sklearn.metrics._classification",
        """accuracy_score balanced_accuracy_score brier_score_loss cohen_kappa_score d2_brier_score
        d2_log_loss_score f1_score fbeta_score hamming_loss hinge_loss jaccard_score log_loss
        matthews_corrcoef precision_score recall_score zero_one_loss""",
    ),
    (
        "FunctionNode",
        _METRICS,
        "sklearn.metrics._ranking",
        """average_precision_score coverage_error dcg_score label_ranking_average_precision_score
        label_ranking_loss ndcg_score roc_auc_score top_k_accuracy_score""",
    ),
    (
        "FunctionNode",
        _METRICS,
        "sklearn.metrics._regression",
        """d2_absolute_error_score d2_pinball_score d2_tweedie_score explained_variance_score
        max_error mean_absolute_error mean_absolute_percentage_error mean_gamma_deviance
        mean_pinball_loss mean_poisson_deviance mean_squared_error mean_squared_log_error
        mean_tweedie_deviance median_absolute_error r2_score root_mean_squared_error
        root_mean_squared_log_error""",
    ),
    (
        "FunctionNode",
        _METRICS,
        "sklearn.metrics._scorer",
        "negative_likelihood_ratio positive_likelihood_ratio",
    ),
    ("FunctionNode", "func", "sklearn.utils.validation", "check_array"),
    ("ObjectNode", "bsplines_", "scipy.interpolate._bsplines", "BSpline"),
    (
        "ObjectNode",
        "loss _loss _base_loss",
        "sklearn._loss.loss",
        """AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss
        HalfPoissonLoss HalfSquaredError HalfTweedieLoss HalfTweedieLossIdentity HuberLoss
        PinballLoss""",
    ),
    (
        "ObjectNode",
        "transformers transformers_",
        "sklearn.compose._column_transformer",
        "make_column_selector",
    ),
    (
        "ObjectNode",
        _KERNELS,
        "sklearn.gaussian_process.kernels",
        """CompoundKernel ConstantKernel DotProduct Exponentiation ExpSineSquared Matern
        PairwiseKernel Product RationalQuadratic RBF Sum WhiteKernel""",
    ),
    (
        "ObjectNode",
        _SCORERS,
        "sklearn.metrics._scorer",
        "_CurveScorer _MultimetricScorer _PassthroughScorer _Scorer",
    ),
    # The function inside a partial stands in the partial's place.
    ("PartialNode", f"score_func {_METRICS} {_TRANSFORMS}", "functools", "partial"),
    ("TypeNode", _TYPES, "builtins", "bool float int list object set str tuple"),
    ("TypeNode", _TYPES, "numpy", f"{_SCALARS} floating integer number"),
    ("TypeNode", "cv", "sklearn.model_selection._split", "KFold StratifiedKFold"),
)
_CALLED_TYPES = (
    (_KEY_TYPE, "builtins", "bool float int str"),
    (_KEY_TYPE, "numpy", _SCALARS),
    (_FACTORY, "builtins", "dict float int list set"),
    (_FACTORY, "collections", "OrderedDict"),
)

# These only look a name up. Every other node type calls it, or makes an instance of it.
_REFERENCES = ("FunctionNode", "TypeNode")


class ForgedFileError(Exception):
    """The file has a shape that skops never writes, and no flag makes it safe."""


def untrusted_names(schema: Node, unusual: Collection[str], named: Collection[str]) -> list[str]:
    """Return the names that a file uses outside their trusted roles, without loading it.

    Args:
        unusual: The names in it that skops does not trust by itself. The only functions that
            skops trusts are NumPy's and SciPy's ufuncs.
        named: The names that the user trusts. They may stand anywhere, but only a class may be
            called while the file is loaded.
    """
    if not schema["protocol"]:
        # Protocol 0 keeps a function's name in another field than the one that is checked.
        raise ForgedFileError("it has the format of skops before 0.7")
    refused: set[str] = set()
    seen = set(named)
    shapes: dict[tuple[object, ...], int] = {}
    shape_of_id: dict[object, int] = {}

    def visit(node: Node, places: Places) -> int:
        loader, name = node["__loader__"], f"{node['__module__']}.{node['__class__']}"
        seen.add(name)
        if name in named:
            if (loader not in _REFERENCES or _KEY_TYPE in places) and not _is_class(node):
                raise ForgedFileError(f"it would call {name} while it loads")
        elif loader == "FunctionNode" and name not in unusual:
            if places.isdisjoint(_UFUNCS.split()):
                refused.add(name)
        elif not _is_trusted(loader, name, places):
            refused.add(name)
        if loader == "MethodNode" and (method := f"{name}.{node['content']['func']}") not in named:
            refused.add(method)

        inside = tuple((key, visit(child, at)) for key, child, at in _children(node, places))
        shape = shapes.setdefault((loader, name, inside), len(shapes))
        # skops replaces a node by the first one with its id, which was checked in another place.
        if "__id__" in node and shape_of_id.setdefault(node["__id__"], shape) != shape:
            raise ForgedFileError("it gives two objects the same id")
        return shape

    visit(schema, Places())
    # skops also finds names outside the nodes, such as that of a random generator's engine.
    return sorted(refused | (set(unusual) - seen))


def _is_trusted(loader: str, name: str, places: Places) -> bool:
    if (loader, name) in _data():
        return True
    return not places.isdisjoint(_placed().get((loader, name), ()))


def _is_class(node: Node) -> bool:
    return isinstance(getattr(import_module(node["__module__"]), node["__class__"]), type)


@cache
def _data() -> frozenset[tuple[str, str]]:
    estimators = (("ObjectNode", f"{kind.__module__}.{name}") for name, kind in all_estimators())
    listed = (
        (loader, f"{module}.{name}")
        for loader, modules in _DATA.items()
        for module, names in modules.items()
        for name in names.split()
    )
    return frozenset((*estimators, *listed))


@cache
def _placed() -> dict[tuple[str, str], set[str]]:
    rows = [(loader, places.split(), module, names) for loader, places, module, names in _PLACED]
    rows += [("TypeNode", [place], module, names) for place, module, names in _CALLED_TYPES]
    allowed: dict[tuple[str, str], set[str]] = {}
    for loader, places, module, names in rows:
        for name in names.split():
            allowed.setdefault((loader, f"{module}.{name}"), set()).update(places)
    return allowed


def _children(node: Node, places: Places) -> Iterator[tuple[object, Node, Places]]:
    """Yield each node that skops builds inside `node`, with its key and its places."""
    content: Any = node.get("content")
    nowhere = Places()
    match node["__loader__"]:
        case "DictNode":
            types = node["key_types"]
            if types["__loader__"] != "ListNode" or any(
                kind["__loader__"] != "TypeNode" for kind in types["content"]
            ):
                raise ForgedFileError("it would call something to make a key")
            yield None, types, Places({_KEY_TYPE})
            # A Bunch's keys are attributes, so its values do not stand where it does.
            outer = places if node["__class__"] in ("dict", "OrderedDict") else nowhere
            for key, child in content.items():
                # A search calls a step's setting `step__setting`, or `param_step__setting`.
                setting = key.removeprefix("param_").rpartition("__")[2]
                yield key, child, (outer | {key, setting}) - {_KEY_TYPE, _FACTORY}
        case "DefaultDictNode":
            yield "main", content["main"], places
            yield "default", content["default_factory"], Places({_FACTORY})
        case "ListNode" | "SetNode" | "TupleNode":
            # A named tuple's items are attributes.
            outer = places if node["__module__"] == "builtins" else nowhere
            yield from ((None, child, outer) for child in content)
        case "NdArrayNode" if node["type"] == "json":
            yield "shape", node["shape"], nowhere
            yield from ((None, child, places) for child in content)
        case "MaskedArrayNode":
            yield "data", content["data"], places
            yield "mask", content["mask"], nowhere
        case "PartialNode":
            yield "func", content["func"], places
            yield from ((key, content[key], nowhere) for key in ("args", "kwds", "namespace"))
        case "RandomGeneratorNode":
            yield from ((key, child, nowhere) for key, child in content.items())
        case "MethodNode":
            yield content["func"], content["obj"], nowhere
        case "OperatorFuncNode":
            yield None, node["attrs"], nowhere
        case "LossNode" | "TreeNode" | "QuantileForestNode":
            yield "args", node["__reduce__"]["args"], nowhere
            yield "state", content, nowhere
        case "ConstructorFromReduceNode" | "DTypeNode" | "ObjectNode" | "RandomStateNode":
            if content is not None:
                yield None, content, nowhere
        case (
            "BytearrayNode"
            | "BytesNode"
            | "FunctionNode"
            | "JsonNode"
            | "NdArrayNode"
            | "SliceNode"
            | "SparseMatrixNode"
            | "TypeNode"
        ):
            pass
        case unknown:
            raise ForgedFileError(f"it has a node of the unknown type {unknown}")
