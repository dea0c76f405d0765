"""The finding `aggregation`: what the server saw, and what hiding the rest cost."""

from collections.abc import Iterator

from leakgauge.errors import listing
from leakgauge.federated.horizontal.checkpoint import ServerState
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.secagg.encoding import SCHEMES
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportWarning
from leakgauge.stats.estimate import Estimate

DGHV_WARNING = ReportWarning(
    code="research_only",
    message="DGHV is for research: its keys give about 42 bits of security, which can be broken. "
    "Use --protect encrypted or masked for real data.",
)
_CIPHERTEXT = "The server saw only ciphertext: no update, no weight, and not the model itself."
_UNCLIPPED = "Only masks and encryption clip values."
_SAW = {
    "none": "The server saw every client's update and weight in the clear.",
    "masked": "The server saw masked vectors and their sum in each round, and no client's update.",
    "encrypted": _CIPHERTEXT,
    "dghv": _CIPHERTEXT,
}


def aggregation_finding(state: ServerState, policy: Policy, *, clipped: float | None) -> Finding:
    """`clipped` is the mean share of clipped values, where that is known."""
    terms, done = state.terms, [entry for entry in state.log if not entry.aborted]
    uploads = sum(entry.received for entry in done) / sum(entry.survivors for entry in done)
    beyond = f"At ±{terms.max_value:g} or more."
    metrics = {
        "max_error": _max_error(state),
        "bytes": Estimate.exact(sum(entry.sent + entry.received for entry in state.log)),
        "bytes_per_update": Estimate.exact(round(uploads)),
        "seconds": Estimate.exact(
            sum(entry.seconds for entry in state.log), note="With the clients' training."
        )
        if all(entry.seconds for entry in done)
        else Estimate.missing("Under DP no times are stored, since they follow the data."),
        "clipped_share": Estimate.missing("Under DP or encryption, the server gets no such count.")
        if clipped is None
        else Estimate.exact(clipped, note=_UNCLIPPED if terms.protect == "none" else beyond),
        "rounds": Estimate.exact(len(done)),
        "aborted_rounds": Estimate.exact(len(state.log) - len(done)),
        "fewest_survivors": Estimate.exact(min(entry.survivors for entry in done)),
    }
    return build_finding(
        judge("aggregation", metrics, policy),
        title="Aggregation",
        summary=_SAW[terms.protect],
        meaning="It also saw who took part, the columns' names, and the totals from which the "
        "encoding was made" + (", site by site." if terms.protect == "none" else "."),
        threat_model={
            "attacker": "The server.",
            "sees": _SAW[terms.protect],
            "wants": "One client's update.",
            "trusted": _trusted(terms),
        },
        not_tested=list(_not_tested(state)),
    )


def _max_error(state: ServerState) -> Estimate:
    if not state.averaged:
        return Estimate.missing("The server's rule does not take the plain mean.")
    if errors := [entry.error for entry in state.log if entry.error is not None]:
        return Estimate.exact(max(errors), len(errors))
    return Estimate.missing("Only a simulation holds the plain updates, and ε may not cover them.")


def _trusted(terms: RunConfig) -> str:
    if terms.protect == "none":
        return "The server, with every update."
    if terms.protect in SCHEMES:
        return (
            "The server, to follow the protocol, and every client: they share one key, so one "
            "client that colludes with the server exposes every update. Clients get no sum with "
            f"fewer than {terms.fewest} of them in it."
        )
    who = f"All but {terms.withstood}" if terms.withstood else "All"
    return (
        f"{who} of a round's clients, not to help the server. The server may lie about who took "
        f"part. No sum is opened with fewer than {terms.fewest} clients in it."
    )


def _not_tested(state: ServerState) -> Iterator[str]:
    terms = state.terms
    if terms.privacy is None:
        yield (
            "Sums and models can still give away training data, and no ε is claimed. Measure that "
            "with `leakgauge audit` and `leakgauge gradients`, or bound it with --epsilon."
        )
    if terms.privacy is None and terms.protect != "none":
        yield (
            "A server that crafts the model or the encoding can make a sum, or a client's failure "
            "to train, show one client's records. Only --epsilon bounds that."
        )
    if terms.defence:
        yield f"Whether --defence {terms.defence} holds: `leakgauge gradients infer` attacks it."
    if state.averaged:
        yield "A client that sends a poisoned update is not caught. See --attack and --aggregate."


def aggregation_warnings(state: ServerState, *, clipped: float | None) -> Iterator[ReportWarning]:
    terms, log = state.terms, state.log
    if terms.protect == "dghv":
        yield DGHV_WARNING
    if terms.protect != "none" and min(e.survivors for e in log if not e.aborted) <= 2:
        yield ReportWarning(
            code="small_sum",
            message="A round's sum had at most two clients in it, so a client could work out "
            "another's update. Raise --min-survivors or --participation.",
        )
    if aborted := [entry.aborted for entry in log if entry.aborted]:
        yield ReportWarning(
            code="aborted_rounds",
            message=f"{len(aborted):,} of {len(log):,} rounds gave no sum. The last: {aborted[-1]}",
        )
    if dropped := sum(entry.dropped_messages for entry in log):
        yield ReportWarning(
            code="dropped_messages",
            message=f"{dropped:,} forged, replayed or malformed messages were dropped and logged.",
        )
    if clipped:
        yield ReportWarning(
            code="values_clipped",
            message=f"{percent(clipped)} of the values were cut to ±{terms.max_value:g}. Raise "
            "--max-value, or lower --param learning_rate.",
        )
    if state.unresolved:
        yield ReportWarning(
            code="unresolved_column",
            message=f"The sites could not learn the range or the values of "
            f"{listing(state.unresolved)} without giving too much away, so the model can make "
            "little use of them. Declare them with --public, or --drop them.",
        )
