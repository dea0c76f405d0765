"""`leakgauge.check`."""

from pathlib import Path

from leakgauge.commands.audit.command import audit
from leakgauge.commands.check.config import CheckSection, read_config
from leakgauge.commands.check.dp import dp_claim
from leakgauge.commands.check.kinds import CheckKind
from leakgauge.commands.check.run import run_checks
from leakgauge.commands.common import claimed
from leakgauge.commands.gradients.infer.command import infer
from leakgauge.commands.gradients.reconstruct.command import reconstruct
from leakgauge.commands.options import Limits, Location
from leakgauge.commands.poisoning.command import poisoning
from leakgauge.commands.robustness.command import robustness
from leakgauge.commands.scan.command import scan
from leakgauge.commands.text.command import text_audit
from leakgauge.commands.verify_dp.command import verify_dp
from leakgauge.report.policy import Policy
from leakgauge.report.progress import announce
from leakgauge.report.result import Report, data_of, save_in, with_command
from leakgauge.report.schema import ReportData
from leakgauge.runtime import validation

KINDS = (
    CheckKind(name="scan", function=scan, data="table"),
    CheckKind(name="audit", function=audit),
    CheckKind(
        name="service",
        function=audit,
        one_of=("outputs", "endpoint"),
        fixed={"release": "predictions"},
    ),
    CheckKind(name="dp", function=dp_claim),
    CheckKind(name="verify_dp", function=verify_dp),
    CheckKind(name="gradients.reconstruct", function=reconstruct, data="data"),
    CheckKind(name="gradients.infer", function=infer, data="data"),
    CheckKind(name="text", function=text_audit),
    CheckKind(name="poisoning", function=poisoning),
    CheckKind(name="robustness", function=robustness),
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
        validation.running(seed, jobs)
        plan = read_config(Path(config), KINDS, policy=Policy.load(policy))
        flags: dict[str, object] = {
            "trust_pickle": trust_pickle,
            "seed": seed,
            "jobs": jobs,
            "device": device,
            "quiet": quiet,
        }

        def run(each: CheckSection) -> ReportData:
            if not quiet:
                announce(f"Check {plan.checks.index(each) + 1} of {len(plan.checks)}: {each.name}")
            arguments = {key: value for key, value in flags.items() if key in each.kind.parameters}
            arguments |= {**each.arguments, **each.kind.fixed, "policy": each.policy.as_mapping()}
            result = each.kind.function(**arguments)
            return result if isinstance(result, ReportData) else data_of(result)

        outcome = run_checks(plan, run)
        report = with_command(Report(outcome.report), "check")
        if folder:
            save_in(folder, report)
        if outcome.error:
            raise outcome.error
    return report
