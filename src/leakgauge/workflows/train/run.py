"""`train` from start to finish."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
from pydantic import JsonValue

from leakgauge.core import checks
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError, require
from leakgauge.core.findings import Control, Finding, ReportData
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.provenance import environment
from leakgauge.core.records import Records
from leakgauge.core.threads import threads
from leakgauge.data.labels import label_key
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import lots
from leakgauge.models.base import outputs_of
from leakgauge.models.options import ModelOptions
from leakgauge.models.resolve import BUILT_IN, NETWORKS, is_own_network, resolve
from leakgauge.models.saved import ESTIMATOR_FILE, Product
from leakgauge.privacy.spending import Account
from leakgauge.workflows import provenance
from leakgauge.workflows.guarantee import guarantee_finding, of_model
from leakgauge.workflows.train.plain import fit_plainly, recipe_of, unused_columns
from leakgauge.workflows.train.request import Privacy, Request
from leakgauge.workflows.unsaved import with_unsaved
from leakgauge.workflows.utility import noisy_utility, utility

Load: TypeAlias = Callable[[Expected], Dataset]
"""Reads the data in the form that a model expects."""

_OUTSIDE = (
    "The usefulness is computed from --holdout without noise, so ε does not protect the records "
    "in that file."
)
_DIVERGED = "Training diverged, so there is no model."


@dataclass(frozen=True, kw_only=True)
class Trained:
    report: ReportData
    product: Product
    saved: ReportData | None = None
    """For a private model's folder: the report without the warnings that are outside ε."""


def training_rows(data: Dataset, seed: int) -> Mask:
    if len(data.sizes) > 1:
        return np.arange(len(data.records)) < data.sizes[0]
    member = lots(data.records, seed, "split") < 0.8
    if member.all() or not member.any():
        raise InputError(f"{data.names[0]} has too few records or people to hold some out.")
    return member


def train_plainly(request: Request, load: Load, policy: Policy, progress: Progress) -> Trained:
    if request.weights is not None or is_own_network(request.model):
        raise InputError("Your own network and --weights are for private training. Give --epsilon.")
    name = checks.one_of("--model", request.model, BUILT_IN)
    if request.device != "cpu" and name not in NETWORKS:
        raise InputError(f"--device is for networks, and {name} runs on the CPU.")
    data = load(resolve(name, ModelOptions(param=request.param, device=request.device)).expected)
    member = training_rows(data, request.seed)
    training = data.records.take(np.flatnonzero(member))
    recipe = recipe_of(name, request.param, request.device, training)
    progress(Step("Fitting the model"))
    with threads(request.jobs):
        product = fit_plainly(recipe, training, request.seed)
    if (outputs := _outputs(product, data.records)) is None:
        raise InputError(f"{_DIVERGED} Try a lower --param learning_rate.")
    useful = _usefulness(*utility(outputs, data.records, member, ~member, policy))
    report = ReportData.of(
        f"Training of {name}",
        {**of_model(None, policy), "utility": useful},
        warnings=unused_columns(training),
        provenance=_provenance(request, data, getattr(recipe, "libraries", ()))
        | {
            "data": provenance.of_data(data, member),
            "model": provenance.of_product(name, recipe.describe(), product),
        },
    )
    return Trained(report=report, product=product)


def train_privately(
    request: Request,
    privacy: Privacy,
    load: Load,
    policy: Policy,
    progress: Progress,
    *,
    folder: Path | None,
    resume: bool,
    overwrite: bool,
) -> Trained:
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.models.neural.private import PrivateRecipe
    from leakgauge.workflows.train import checkpoint
    from leakgauge.workflows.train.diagnosis import diagnose, suspected
    from leakgauge.workflows.train.origin import Origin
    from leakgauge.workflows.train.private import fit_privately
    from leakgauge.workflows.train.setup import rare_classes, set_up

    if folder and (folder / ESTIMATOR_FILE).exists() and not (overwrite or resume):
        raise InputError(
            f"{folder} holds {ESTIMATOR_FILE}, which has no ε and would stay beside the private "
            "model. Move it, or choose another folder with --out."
        )
    origin = Origin.of(request)
    resumed = checkpoint.to_resume(folder, resume=resume, overwrite=overwrite)
    account = Account.open(
        folder,
        "train",
        epsilon=privacy.epsilon,
        delta=privacy.delta,
        resumes=resumed.run if resumed else None,
        done=resumed.done if resumed else 0,
    )
    data = load(resumed.metadata.expected if resumed else origin.expected)
    split = checkpoint.Split.of(data, request.seed)
    member = training_rows(data, request.seed)
    training, holdout = (data.records.take(np.flatnonzero(rows)) for rows in (member, ~member))
    if resumed:
        resumed.check_split(split)
        setup = resumed.setup(origin, training, request, privacy)
    else:
        setup = set_up(origin, training, data.label or "y", request, privacy)
    save = partial(checkpoint.save, account, split, setup)
    network = fit_privately(
        setup, training, request, privacy.entropy, progress, save=save, resumed=resumed
    )
    guarantee, classes = network.metadata.guarantee, network.metadata.classes
    assert guarantee is not None
    account.settle(guarantee.epsilon)
    product = network.artifact(data.records)
    cause = diagnose(setup, _outputs(product, holdout), training, holdout, request, progress)
    held = as_classes(holdout, classes)
    if (outputs := _outputs(network.artifact(held), held)) is None:
        raise InputError(f"{_DIVERGED} {cause.message if cause else 'Lower the learning rate.'}")

    if split.holdout:
        everyone = np.ones(len(held), dtype=bool)
        useful, works = utility(outputs, held, ~everyone, everyone, policy)
    else:
        useful, works = noisy_utility(
            outputs,
            held,
            policy,
            classes=None if classes is None else len(classes),
            mu=account.evaluation_mu(guarantee.ledger),
            entropy=privacy.entropy,
        )
    recipe, caveats = PrivateRecipe(network.factory, request.device), [_OUTSIDE] * split.holdout
    report = ReportData.of(
        f"Private training of {origin.name}",
        {
            "guarantee": guarantee_finding(guarantee, policy, caveats=caveats, account=account),
            "utility": _usefulness(useful, works),
        },
        warnings=[*([suspected(setup)] if works.outcome == "raised" else []), *setup.cautions],
        provenance=_provenance(request, data, [*recipe.libraries, "dp-accounting"])
        | {
            "data": provenance.of_private_data(data),
            "model": provenance.of_product(origin.name, recipe.describe(), product),
            "outside_epsilon": _OUTSIDE if split.holdout else None,
        },
    )
    unsaved = (*filter(None, [cause]), *rare_classes(network.metadata, training))
    return Trained(report=with_unsaved(report, unsaved), product=product, saved=report)


def as_classes(records: Records, classes: Sequence[object] | None) -> Records:
    """`records` with a model's `classes` in place of those that the training set happened to have.

    Any other label is in one further class.
    """
    if classes is None or records.classes is None:
        return records
    position = {label_key(label): at for at, label in enumerate(classes)}
    codes = [position.get(label_key(label), len(classes)) for label in records.classes.tolist()]
    y = np.array(codes)[records.y]
    other = [object()] if (y == len(classes)).any() else []
    return replace(records, y=y, classes=np.array([*classes, *other], dtype=object))


def _outputs(product: Product, records: Records) -> Floats | None:
    try:
        return outputs_of(product.model, records)
    except InputError:
        raise
    except ValueError:
        return None


def _usefulness(finding: Finding, works: Control) -> Finding:
    remedy = "Check the label and the columns, or try another model."
    if works.outcome == "raised":
        message = "The model is not clearly better than a trivial guess."
        works = works.model_copy(update={"outcome": "noted", "message": message, "remedy": remedy})
    return finding.model_copy(update={"controls": [works]})


def _provenance(request: Request, data: Dataset, libraries: Sequence[str]) -> dict[str, JsonValue]:
    return {
        "seed": int(request.seed),
        "settings": provenance.of_task(data) | {"device": request.device},
        **environment(libraries),
    }
