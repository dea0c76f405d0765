"""The one page that a reviewer signs. It is drawn from the report, and adds no figure."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

from leakgauge.errors import listing
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.report.builder import raised_controls
from leakgauge.report.combining import split_parts
from leakgauge.report.formatting import DEFAULTS_NOTE, bounds, described
from leakgauge.report.schema import Finding, Legend, ReportData, StatementSection
from leakgauge.runtime.versions import flatten_provenance

# The figure that stands for each finding, where it has no limit to name one.
LEAKAGE: dict[str, Sequence[str]] = {
    "fields": ("identifiers", "red_line", "allowed"),
    "membership": (TPR_1,),
    "attribute": ("member_advantage",),
    "inversion": ("recovered", "match_rate"),
    "extraction": ("fidelity",),
    "reconstruction": ("psnr", "cell_accuracy", "control_psnr", "control_cell_accuracy"),
    "gradient_inference": ("auc",),
    "mutual_information": ("bits",),
    "canaries": ("exposure", "extracted"),
    "text_extraction": ("excess_rate",),
    "dp_audit": ("epsilon_lower", "epsilon"),
}
INTEGRITY: dict[str, Sequence[str]] = {
    "sources": ("suspects",),
    "poisoning": ("accuracy", "backdoor_success"),
    "robustness": ("accuracy", "robust_accuracy"),
}
_USEFULNESS = {"utility": ("accuracy", "auc", "r2", "perplexity")}
# What the reviewer is told was not run, if the report has no such finding.
_ABSENT = {
    "fields": "a scan of the data",
    "membership": "membership inference",
    "attribute": "attribute inference",
    "inversion": "model inversion",
    "extraction": "model theft",
    "guarantee": "a claim of differential privacy",
    "reconstruction": "records rebuilt from updates",
    "gradient_inference": "secrets inferred from updates",
    "text_extraction": "memorised text",
    "poisoning": "poisoned training data",
    "robustness": "adversarial inputs",
}
_NO_FILE = "made for this check, so no model file is covered"
_NOT_ASSESSED = (
    "The legal basis for using the data, rules on human genetic resources, and ethics approval. "
    "A pass means that these attacks stayed within these limits. It is no proof of privacy."
)


def release_statement(
    report: ReportData, users: Mapping[str, Sequence[str]]
) -> dict[str, StatementSection]:
    """`users` names the checks that read each data file."""
    integrity = list(_figures(report, INTEGRITY))
    passages = {
        "data": ("Data", list(_data(report, users))),
        "model": ("Model", list(_models(report))),
        "threat_models": ("Threat models", list(_threats(report))),
        "k": ("k-anonymity", list(_figures(report, {"anonymity": ("k", "unique_records")}))),
        "epsilon": ("Proven ε", list(_proofs(report)) or ["None."]),
        "leakage": ("Measured leakage", list(_figures(report, LEAKAGE))),
        **({"integrity": ("Integrity, not privacy", integrity)} if integrity else {}),
        "usefulness": ("Usefulness", list(_figures(report, _USEFULNESS))),
        "limits": ("Limits applied", list(_limits(report)) or ["None."]),
        "not_tested": ("Not tested", list(_untested(report))),
        "not_assessed": ("Not assessed", [_NOT_ASSESSED]),
    }
    return {
        key: StatementSection(title=title, lines=lines or ["Not checked."])
        for key, (title, lines) in passages.items()
    }


def _of_kind(report: ReportData, kinds: Mapping[str, object]) -> Iterator[tuple[str, Finding]]:
    for finding in report.findings.values():
        if finding.origin and finding.origin.id in kinds:
            yield finding.origin.id, finding


def _data(report: ReportData, users: Mapping[str, Sequence[str]]) -> Iterator[str]:
    files = report.provenance["files"]
    assert isinstance(files, dict)
    for name, digest in files.items():
        # More than a training set and a holdout: the checks were not all about the same data.
        yield f"{name}, SHA-256 {digest}" + (f" (in {', '.join(users[name])})" * (len(files) > 2))


def _made_from(report: ReportData, finding: Finding) -> dict[str, JsonValue]:
    assert finding.origin
    return dict(flatten_provenance(split_parts(report)[finding.origin.part].provenance))


def _given(kind: str, finding: Finding, made: Mapping[str, JsonValue]) -> str:
    """The setting without which the figure would mislead."""
    if kind == "anonymity" and isinstance(quasi := made.get("settings quasi"), list):
        return f" By {listing(quasi)}."
    if kind == "attribute" and isinstance(secrets := made.get("settings secret"), list):
        return f" For the worst of {listing(secrets)}."
    if kind == "dp_audit":
        return " For a trial run, not for the released model."
    if kind == "robustness":
        return "".join(f" Defence: {row.name}." for row in finding.rows if row.headline)
    if defences := made.get("settings defence") or made.get("settings defences"):
        first = defences[0] if isinstance(defences, list) else str(defences).partition(", ")[0]
        return f" Defence: {first}."
    return ""


def _figures(report: ReportData, shown: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for kind, finding in _of_kind(report, shown):
        names = dict.fromkeys([*shown[kind], *(limit.metric for limit in finding.limits)])
        figures = "; ".join(
            f"{about.label} = {described(finding.metrics[name], about.unit)}"
            for name in names
            if name in finding.metrics and (about := finding.legend.get(name))
        )
        given = _given(kind, finding, _made_from(report, finding))
        yield f"{_heading(finding)}: {f'{figures}.{given}' if figures else finding.summary}"


def _heading(finding: Finding) -> str:
    return f"{finding.title}, {'no limit' if finding.status == 'measured' else finding.status}"


def _models(report: ReportData) -> Iterator[str]:
    """Checks name one file in different ways, so its hash is what tells models apart."""
    users, names = defaultdict[str, list[str]](list), dict[str, JsonValue]()
    for name, part in split_parts(report).items():
        if isinstance(model := part.provenance.get("model"), dict):
            users[about := _model(model)].append(name)
            names.setdefault(about, model.get("name"))
    for about, sections in users.items():
        where = f" (in {', '.join(sections)})" if len(users) > 1 else ""
        yield (about if about.endswith(_NO_FILE) else f"{names[about]}{about}") + where


def _model(model: Mapping[str, JsonValue]) -> str:
    # A model that a check trained has a hash too, of a file that is not kept.
    if (digest := model.get("file_sha256")) and "saved_as" not in model:
        return f", SHA-256 {digest}"
    if isinstance(digests := model.get("sha256"), dict):
        return ": " + "; ".join(f"{file}, SHA-256 {each}" for file, each in digests.items())
    if model.get("fitted_for_this_audit") is False:
        return f", known only by its outputs, SHA-256 {model.get('outputs_sha256')}"
    return f"{model.get('name')}, {_NO_FILE}"


def _threats(report: ReportData) -> Iterator[str]:
    asked, units = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for _, finding in _of_kind(report, {**LEAKAGE, **INTEGRITY, "anonymity": ()}):
        model = {key: text.rstrip(".") for key, text in finding.threat_model.items()}
        if attacker := model.get("attacker"):
            sees = f" Sees: {model['sees']}." if "sees" in model else ""
            asked[f"{attacker}.{sees}"].append(finding.title)
        if unit := model.get("unit"):
            units[re.sub(r"^(One|A) |[.,] .*", "", unit)].append(finding.title)
    for threat, titles in asked.items():
        yield f"{', '.join(titles)}: {threat}"
    if units:
        each = (u + f" (in {', '.join(t)})" * (len(units) > 1) for u, t in units.items())
        yield f"Protected unit: {'; '.join(each)}."


def _proofs(report: ReportData) -> Iterator[str]:
    """Each audit repeats the model's ε, which is said once."""
    found = defaultdict[str, list[Finding]](list)
    for _, finding in _of_kind(report, {"guarantee": ()}):
        found[_proof(finding, "model name" in _made_from(report, finding))].append(finding)
    for proof, findings in found.items():
        gated = [finding for finding in findings if finding.limits] or findings[:1]
        yield f"{'; '.join(map(_heading, gated))}: {proof}"


def _proof(finding: Finding, filed: bool) -> str:
    figures = finding.metrics
    if "epsilon" not in figures or raised_controls(finding.controls):
        return finding.summary
    person = figures.get("epsilon_person")
    return (
        f"ε = {described(figures['epsilon'], 'number')} at δ = "
        f"{described(figures['delta'], 'precise')}. {finding.threat_model['adjacency']} "
        + (f"For a person, ε = {described(person, 'number')}. " if person else "")
        + ("As the model's file records it." if filed else "For a run as described, on trust.")
    )


def _limits(report: ReportData) -> Iterator[str]:
    lines = dict.fromkeys(
        f"{about.label}{_where(finding, report)} {bounds(limit, about.unit)} ({limit.source})"
        for finding in report.findings.values()
        for limit in finding.limits
        if (about := finding.legend.get(limit.metric, Legend(label=limit.metric, unit="number")))
    )
    if lines:
        yield "; ".join(lines) + "."
        yield DEFAULTS_NOTE


def _where(finding: Finding, report: ReportData) -> str:
    """The section, where another has the same finding."""
    kinds = [each.origin.id for each in report.findings.values() if each.origin]
    own = finding.origin
    return f" ({own.part}):" if own and kinds.count(own.id) > 1 else ":"


def _untested(report: ReportData) -> Iterator[str]:
    for finding in report.findings.values():
        if finding.status == "skipped" or (finding.origin and finding.origin.id == "not_run"):
            yield f"{finding.title}: {finding.summary}"
    audits = [_made_from(report, each) for _, each in _of_kind(report, {"membership": ()})]
    if audits and all(made.get("settings release") == "predictions" for made in audits):
        yield "The model's file: membership was tested only through its predictions."
    ran = {kind for kind, _ in _of_kind(report, _ABSENT)}
    absent = "; ".join(words for kind, words in _ABSENT.items() if kind not in ran)
    yield f"Not run: {absent}. " * bool(absent) + "Each finding lists what its attacks leave out."
