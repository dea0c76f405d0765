"""The ε of a planned run of DP-SGD, or the noise that it needs."""

import math

from leakgauge.commands.epsilon.command import EpsilonOptions
from leakgauge.commands.shared.guarantee import bound_estimate, guarantee_finding
from leakgauge.dp import accounting, composition
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.guarantee import Guarantee, check_delta, check_epsilon, check_noise
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportData, Row
from leakgauge.runtime import validation
from leakgauge.runtime.versions import environment

_OTHER_WAYS = (
    ("basic", composition.basic, Message("epsilon.composition.basic")),
    ("advanced", composition.advanced, Message("epsilon.composition.advanced")),
    ("gaussian_dp", composition.central_limit, Message("epsilon.composition.gaussian_dp")),
)


def run_epsilon(options: EpsilonOptions, policy: Policy) -> ReportData:
    records = int(options.records)
    rate = validation.whole("--batch-size", options.batch_size, 1, records) / records
    steps, prior = _total_steps(options), float(options.prior)
    ledger = Ledger(delta=check_delta(options.delta))
    size = options.per_person
    if size is not None:
        size = validation.whole("--per-person", size, 1, min(accounting.MAX_PER_PERSON, records))
    if (options.noise is None) == (options.epsilon is None):
        raise InputError("Give either --noise to find ε, or --epsilon to find the noise.")
    if options.noise is not None:
        noise = check_noise(options.noise)
    else:
        target = check_epsilon(options.epsilon)
        noise = accounting.calibrate_noise(target, ledger, rate=rate, steps=steps)

    entry = GaussianEvent(noise=noise, rate=rate, steps=steps)
    ledger = ledger.plus(entry)
    person = {}
    if size is not None:
        note = Message("epsilon.per_person", records=size)
        person = {"epsilon_person": bound_estimate(ledger.group_epsilon(size), note)}
    finding = guarantee_finding(
        Guarantee(epsilon=ledger.epsilon(), ledger=ledger, units=records),
        policy,
        prior=prior,
        metrics=person,
        rows=[
            Row(name=name, metrics={"epsilon": bound_estimate(way(entry, ledger.delta))}, note=note)
            for name, way, note in _OTHER_WAYS
        ],
        caveats=[Message("epsilon.caveat")],
    )
    return ReportData.of(
        Message("epsilon.title", steps=steps, noise=noise),
        {"guarantee": finding},
        provenance={"settings": options.provenance()} | environment(["dp-accounting"]),
    )


def _total_steps(options: EpsilonOptions) -> int:
    if options.steps is not None and options.epochs is not None:
        raise InputError("Give either --steps or --epochs, not both.")
    if options.epochs is not None:
        epochs = validation.positive("--epochs", options.epochs, accounting.MAX_STEPS)
        each = max(math.ceil(round(epochs * options.records / options.batch_size, 9)), 1)
    elif options.steps is None and options.rounds is None:
        raise InputError("Say how long training runs, with --steps or --epochs.")
    else:
        each = int(options.steps or 1)
    total = each * int(options.rounds or 1)
    if total > accounting.MAX_STEPS:
        raise InputError(f"{total:,} steps are over the limit of {accounting.MAX_STEPS:,}.")
    return total
