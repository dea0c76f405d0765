"""What an audit was run on, and how."""

import hashlib

import numpy as np
from pydantic import JsonValue

from leakgauge.workflows.audit.checks.context import Context
from leakgauge.workflows.provenance import of_data, of_task


def provenance(context: Context) -> dict[str, JsonValue]:
    plan, settings, trainer, subject = (
        context.plan,
        context.settings,
        context.trainer,
        context.subject,
    )
    member, data, secrets = subject.cohort.member, plan.data, settings.secrets
    outputs = np.ascontiguousarray(subject.outputs)
    used = context.trial.attacked.experiment if context.trial else None
    copied = "extraction" in settings.checks and trainer and trainer.tally.total()
    evidence = context.evidence if used or copied else None

    recipe = plan.recipe.describe() if plan.recipe else None
    return {
        "seed": int(settings.seed),
        "settings": {
            "references": len(evidence.signals) if evidence else 0,
            "repeats": int(settings.repeats),
            "prior": float(settings.prior),
            "release": settings.release,
            "outputs": settings.outputs.name,
            "checks": list(settings.checks),
            "secret": [*secrets] if len(secrets) > 1 else next(iter(secrets), None),
            **of_task(data),
            "by": [str(name) for name in settings.by],
            "sample": int(settings.sample),
            "device": settings.device,
        },
        "model": {
            "name": plan.target.name,
            "queries_answered": plan.remote.queries if plan.remote else None,
            "recipe": None if plan.basis == "stand_in" else recipe,
            "fitted_for_this_audit": plan.fitted_here,
            "file_sha256": plan.target.sha256,
            "outputs_sha256": hashlib.sha256(outputs.data).hexdigest(),
        },
        "data": of_data(data, member) | {"records_scored": len(subject.cohort.scored)},
        "references": {
            "source": plan.basis,
            "stand_in": recipe if plan.basis == "stand_in" else None,
            "records_each": evidence.size if evidence else None,
            "trained": trainer.tally["trained"] if trainer else 0,
            "from_cache": trainer.tally["cached"] if trainer else 0,
        },
    }
