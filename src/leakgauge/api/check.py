"""`leakgauge.check`."""

from pathlib import Path

from leakgauge.api.audit import audit
from leakgauge.api.common import Limits, Location, claimed
from leakgauge.api.infer import infer
from leakgauge.api.poisoning import poisoning
from leakgauge.api.reconstruct import reconstruct
from leakgauge.api.report import Report, data_of, save_in, signed
from leakgauge.api.robustness import robustness
from leakgauge.api.scan import scan
from leakgauge.api.text_audit import text_audit
from leakgauge.api.verify_dp import verify_dp
from leakgauge.core import checks
from leakgauge.core.findings import ReportData
from leakgauge.core.policy import Policy
from leakgauge.report.progress import announce
from leakgauge.workflows.release.claim import dp_claim
from leakgauge.workflows.release.config import Check, read_config
from leakgauge.workflows.release.kinds import Kind
from leakgauge.workflows.release.run import run_checks

KINDS = (
    Kind(name="scan", function=scan, data="table"),
    Kind(name="audit", function=audit),
    Kind(
        name="service",
        function=audit,
        one_of=("outputs", "endpoint"),
        fixed={"release": "predictions"},
    ),
    Kind(name="dp", function=dp_claim),
    Kind(name="verify_dp", function=verify_dp),
    Kind(name="gradients.reconstruct", function=reconstruct, data="data"),
    Kind(name="gradients.infer", function=infer, data="data"),
    Kind(name="text", function=text_audit),
    Kind(name="poisoning", function=poisoning),
    Kind(name="robustness", function=robustness),
)


def check(
    config: Location = "leakgauge.toml",
    *,
    policy: Limits = None,
    trust_pickle: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "cpu",
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Run every check that a leakgauge.toml lists, into one report with one verdict.

    Args:
        config: The file, or the folder that it is in.
        policy: Limits to lay over those in the file.
        trust_pickle: Allow model files that can run any code when loaded.

    The other arguments are those of `audit`. A section's own `seed`, `jobs` or `device` wins.

    Raises:
        InputError: The file is wrong, or what it names is. After an error in a check, `out` holds
            the results so far, in a report that is not a pass.
    """
    with claimed("check", locals()) as folder:
        checks.running(seed, jobs)
        plan = read_config(Path(config), KINDS, policy=Policy.load(policy))
        flags: dict[str, object] = {
            "trust_pickle": trust_pickle,
            "seed": seed,
            "jobs": jobs,
            "device": device,
            "quiet": quiet,
        }

        def run(each: Check) -> ReportData:
            if not quiet:
                announce(f"Check {plan.checks.index(each) + 1} of {len(plan.checks)}: {each.name}")
            arguments = {key: value for key, value in flags.items() if key in each.kind.parameters}
            arguments |= {**each.arguments, **each.kind.fixed, "policy": each.policy.as_mapping()}
            result = each.kind.function(**arguments)
            return result if isinstance(result, ReportData) else data_of(result)

        outcome = run_checks(plan, run)
        report = signed(Report(outcome.report), "check")
        if folder:
            save_in(folder, report)
        if outcome.error:
            raise outcome.error
    return report
