"""Running the checks in order, into one report."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from leakgauge.core.combining import combine
from leakgauge.core.errors import InputError, require
from leakgauge.core.files import sha256_of
from leakgauge.core.findings import ReportData
from leakgauge.models.target import refuse_poisoned
from leakgauge.workflows.refuting import confronted
from leakgauge.workflows.release import gaps, paths
from leakgauge.workflows.release.config import Check, Config
from leakgauge.workflows.release.statement import statement


@dataclass(frozen=True)
class Outcome:
    """`error` stopped the run. The report then holds what was done, and cannot be a pass."""

    report: ReportData
    error: Exception | None


def run_checks(config: Config, run: Callable[[Check], ReportData]) -> Outcome:
    provenance: dict[str, JsonValue] = {
        "config": {"file": config.path.name, "sha256": sha256_of(config.path)},
        "files": {**_hashes(config)},
    }
    done: dict[str, ReportData] = {}
    stopped: Exception | None = None
    for check in config.checks:
        try:
            _refuse_poisoned(check)
            done[check.name] = run(check)
        except InputError as error:
            stopped = InputError(f"{config.path.name}: [{check.name}] {error}")
        except SystemExit:
            # From the user's own code, it would end the command with a status of its choosing.
            stopped = InputError(
                f"{config.path.name}: [{check.name}] The model's code called exit."
            )
        except Exception as error:
            stopped = error
        if stopped:
            break
    for check in config.checks:
        if check.name in done and "guarantee" in done[check.name].findings:
            same = [c for c in config.checks if c.name in done and _bears(c, check, done)]
            people = any("person" in c.arguments for c in (check, *same))
            audits = [done[c.name] for c in same]
            done[check.name] = confronted(done[check.name], audits, people=people)
    missing = list((gaps.unfinished if stopped else gaps.unmet)(config, done))
    sections = done | ({"check": gaps.incomplete(missing)} if missing else {})
    report = combine(config.title, sections, provenance)
    additions = {
        "statement": statement(report, _users(config)),
        "warnings": [*report.warnings, *gaps.ungated(done)],
    }
    return Outcome(report.model_copy(update=additions), stopped)


def _refuse_poisoned(check: Check) -> None:
    for key in ("model", "weights"):
        path = paths.real(check.arguments.get(key))
        if isinstance(path, Path) and path.suffix.lower() == ".safetensors" and path.is_file():
            refuse_poisoned(path.name, _attack_named_in(path))


def _attack_named_in(path: Path) -> str | None:
    """From the file's header alone, since a language model's weights can fill the memory."""
    require("torch", "torch", "safetensors")
    from leakgauge.models.neural.card import card_in

    card = card_in(path)
    return card.poisoned if card else None


def _bears(check: Check, claim: Check, done: Mapping[str, ReportData]) -> bool:
    """Whether `check` is an audit that may be of the claim's model. Predictions name none."""
    first, second = check.arguments, claim.arguments
    return "membership" in done[check.name].findings and (
        "model" not in first.keys() & second.keys()
        or paths.model_of(first) == paths.model_of(second)
    )


def _users(config: Config) -> dict[str, list[str]]:
    """The checks that read each data file."""
    users = defaultdict[str, list[str]](list)
    for check in config.checks:
        for file in filter(None, map(check.arguments.get, paths.DATA)):
            users[paths.relative(file, config.path.parent)].append(check.name)
    return users


def _hashes(config: Config) -> dict[str, str]:
    named = (check.arguments.get(key) for check in config.checks for key in paths.DATA)
    try:
        return {
            paths.relative(file, config.path.parent): sha256_of(Path(file))
            for file in dict.fromkeys(filter(None, named))
        }
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from error
