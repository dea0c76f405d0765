"""`verify-dp` from start to finish."""

import math
from dataclasses import replace

import numpy as np

from leakgauge.core import checks
from leakgauge.core.errors import require
from leakgauge.core.findings import ReportData
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress
from leakgauge.core.provenance import environment
from leakgauge.core.threads import threads
from leakgauge.privacy.accounting import Ledger, noise_for
from leakgauge.workflows import provenance
from leakgauge.workflows.train.request import Privacy, Request
from leakgauge.workflows.train.run import Load
from leakgauge.workflows.verify_dp.finding import dp_audit

_FEWEST, _USUAL, _MOST = 1000, 50_000, 1_000_000
_MOST_VALUES = 10**9


def run_verification(
    request: Request,
    privacy: Privacy,
    load: Load,
    policy: Policy,
    progress: Progress,
    *,
    canaries: int | None,
) -> ReportData:
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.models.neural import networks
    from leakgauge.workflows.train.origin import Origin
    from leakgauge.workflows.train.setup import set_up
    from leakgauge.workflows.verify_dp.planted import observe

    origin = Origin.of(request)
    data = load(origin.expected)
    # Each takes a record's room.
    size = math.prod(data.records.x.shape[1:])
    most = min(max(_MOST_VALUES // size, _FEWEST), _MOST)
    usual = min(max(most // 5, _FEWEST), _USUAL)
    canaries = checks.whole("--canaries", usual if canaries is None else canaries, _FEWEST, most)
    setup = set_up(origin, data.records, data.label or "y", request, privacy)
    # Canaries cannot test the preprocessing, so its share would only slacken the claim.
    ledger, entry = Ledger(delta=privacy.delta), setup.schedule.entry
    noise = noise_for(privacy.epsilon, ledger, rate=entry.rate, steps=entry.steps)
    entry = entry.model_copy(update={"noise": noise})
    setup = replace(setup, schedule=setup.schedule.model_copy(update={"entry": entry}))
    with threads(request.jobs):
        seen = observe(setup, data.records, request, canaries, privacy.entropy, progress)

    metadata = setup.factory.metadata
    return ReportData.of(
        f"Test of private training of {origin.name}",
        {"dp_audit": dp_audit(seen.canaries, seen.sensitivity, ledger.plus(entry), policy)},
        provenance={
            "seed": int(request.seed),
            "settings": provenance.of_task(data)
            | entry.model_dump(exclude={"name"})
            | {"delta": privacy.delta, "canaries": canaries, "device": request.device},
            "model": {
                "name": origin.name,
                "recipe": networks.describe(metadata.network, metadata.design),
            },
            "data": provenance.of_data(data, np.ones(len(data.records), dtype=bool)),
            **environment(["torch", "opacus", "dp-accounting"]),
        },
    )
