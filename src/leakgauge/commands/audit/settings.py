"""An audit's options, together with what is worked out from them before it starts."""

from dataclasses import dataclass, replace
from typing import Any, Self

from leakgauge.commands.audit.command import AuditOptions
from leakgauge.commands.context import RunContext
from leakgauge.commands.options import Options
from leakgauge.errors import InputError
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.references.layout import check_count
from leakgauge.report.policy import Policy
from leakgauge.runtime.progress import Progress


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    """The options, limits and progress display of one audit.

    Attributes:
        outputs: The filter on the model's predictions: the user's, or that of their endpoint.
    """

    options: AuditOptions
    policy: Policy
    progress: Progress
    outputs: OutputFilter = FULL

    def __post_init__(self) -> None:
        check_count(self.options.references)
        if self.file_released and self.outputs != FULL:
            raise InputError(
                f"--outputs {self.outputs.name} hides nothing from someone who gets the file. "
                "Leave out either it or --release model."
            )

    @classmethod
    def for_command(cls, options: Options, run: RunContext) -> Self:
        """Configure the audits that another command runs, from the options that both have."""
        shared = AuditOptions.declared().keys() & options.declared().keys()
        own = AuditOptions(**{name: getattr(options, name) for name in shared})
        return cls(options=own, policy=run.policy, progress=run.progress)

    def with_options(self, **changes: Any) -> Self:
        """Return a copy with these options changed."""
        return replace(self, options=replace(self.options, **changes))

    @property
    def release(self) -> str:
        """What outsiders get: "model", unless a filter or an endpoint implies "predictions"."""
        hidden = self.outputs != FULL or self.options.endpoint
        return self.options.release or ("predictions" if hidden else "model")

    @property
    def file_released(self) -> bool:
        return self.release == "model"

    @property
    def needs_references(self) -> bool:
        """Whether a check needs reference models. Extraction does, to audit the copy."""
        return not {"membership", "extraction"}.isdisjoint(self.options.checks)
