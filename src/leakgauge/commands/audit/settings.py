"""The choices that shape an audit."""

from dataclasses import dataclass
from pathlib import Path

from leakgauge.errors import InputError
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.references.layout import check_count
from leakgauge.report.policy import Policy
from leakgauge.runtime import validation
from leakgauge.runtime.progress import Progress

MAX_REPEATS = 100
CHECKS = ("membership", "attribute", "inversion", "extraction")
RELEASES = ("model", "predictions")


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    """See `leakgauge.audit` for each field."""

    references: int
    repeats: int
    prior: float
    by: tuple[str, ...]
    release: str
    policy: Policy
    include_records: bool
    sample: int
    cache: Path | None
    scheduler: str | None
    device: str
    seed: int
    jobs: int | None
    progress: Progress
    outputs: OutputFilter = FULL
    checks: tuple[str, ...] = ("membership",)
    secrets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_count(validation.whole("--references", self.references, 0))
        validation.whole("--repeats", self.repeats, 1, MAX_REPEATS)
        validation.whole("--sample", self.sample, 1000)
        validation.running(self.seed, self.jobs)
        validation.fraction("--prior", self.prior)
        validation.one_of("--release", self.release, RELEASES)
        for name in self.checks:
            validation.one_of("--check", name, CHECKS)
        if "attribute" in self.checks and not self.secrets:
            raise InputError("--check attribute needs the column to infer. Name it with --secret.")
        if "attribute" not in self.checks and self.secrets:
            raise InputError("--secret is for the attribute check. Add --check attribute.")
        if self.by and "membership" not in self.checks:
            raise InputError("--by breaks down the membership risk. Add --check membership.")
        if self.file_released and self.outputs != FULL:
            raise InputError(
                f"--outputs {self.outputs.name} hides nothing from someone who gets the file. "
                "Leave out either it or --release model."
            )

    @property
    def file_released(self) -> bool:
        return self.release == "model"

    @property
    def needs_references(self) -> bool:
        """Extraction does, to run membership on the copy."""
        return "membership" in self.checks or "extraction" in self.checks
