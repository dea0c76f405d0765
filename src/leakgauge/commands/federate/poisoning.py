"""The finding `poisoning` of a federation."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leakgauge.commands.federate.byzantine import ByzantineClients
from leakgauge.commands.federate.config import ATTACKS, ByzantineConfig
from leakgauge.commands.federate.parties import CHECKPOINT
from leakgauge.commands.federate.partition import ClientPartition
from leakgauge.commands.shared.poisoning import APART, ONE_RUN, TITLE, CleanBaseline
from leakgauge.errors import listing
from leakgauge.evaluation.utility import effective_trials
from leakgauge.federated.horizontal import robust
from leakgauge.federated.horizontal.checkpoint import FILE, ServerState
from leakgauge.models.base import Model
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent, setting
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, ReportWarning, Row
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate

MOST_ROUNDS, MOST_NAMES = 50, 10


@dataclass(frozen=True)
class RejectionLog:
    """Unless the rule is `rejecting`, it leaves out only updates that are not finite."""

    state: ServerState
    bad: tuple[str, ...]
    rejecting: bool

    @cached_property
    def honest(self) -> list[str]:
        return [name for name in self.state.terms.clients if name not in self.bad]

    def rate(self, names: Sequence[str]) -> Estimate:
        """A client that looks odd does so in every round, so the interval counts clients."""
        made = np.array([self.state.offered[name] for name in names if name in self.state.offered])
        hits = sum(self._counts[name] for name in names)
        if not len(made):
            return Estimate.missing("None of them sent an update.", n=0)
        if not self.rejecting and not hits:
            return Estimate.exact(0, note="This rule rejects only updates that are not finite.")
        return intervals.rate(hits / int(made.sum()), effective=effective_trials(made), n=len(made))

    def cautions(self) -> Iterator[ReportWarning]:
        offered = self.state.offered
        if shut_out := [n for n in self.honest if 2 * self._counts[n] > offered.get(n, 0)]:
            message = (
                f"{listing(shut_out)} did not attack, but most of their updates were rejected. "
                "Uneven data makes a client look odd, and the model may serve its people worse."
            )
            yield ReportWarning(code="honest_rejected", message=message)

    def by_client(self, records: Mapping[str, Sized]) -> FindingTable:
        rows = [
            Row(
                name=name,
                metrics={
                    "records": Estimate.exact(len(held)),
                    "updates": Estimate.exact(self.state.offered.get(name, 0)),
                    "rejected": Estimate.exact(self._counts[name]),
                },
                note=self._role(name),
            )
            for name, held in records.items()
        ]
        return FindingTable(id="clients", title="Each client's updates", rows=rows)

    def by_round(self) -> FindingTable:
        rounds = [
            (n, entry.rejected) for n, entry in enumerate(self.state.log, 1) if entry.rejected
        ]
        note, half = "A round in which nobody was rejected is not listed.", MOST_ROUNDS // 2
        if len(rounds) > MOST_ROUNDS:
            note += (
                f" Of the {len(rounds):,} others, these are the first and the last {half}. "
                f"{CHECKPOINT}/{FILE} has them all."
            )
            rounds = rounds[:half] + rounds[-half:]
        rows = [self._row(number, rejected) for number, rejected in rounds]
        return FindingTable(
            id="rejections", title="Who was rejected, and why", note=note, rows=rows
        )

    def _row(self, number: int, rejected: Mapping[str, str]) -> Row:
        """Honest clients come first, since they are the ones to look into."""
        names = sorted(rejected, key=lambda name: (name in self.bad, name))
        by_reason = defaultdict[str, list[str]](list)
        for name in names[:MOST_NAMES]:
            by_reason[rejected[name]].append(f"{name} ({self._role(name)})")
        told = [f"{', '.join(who)}: {why}." for why, who in by_reason.items()]
        if len(names) > MOST_NAMES:
            told.append(f"And {len(names) - MOST_NAMES:,} more.")
        caught = sum(name in self.bad for name in names)
        counts = {"bad_rejected": caught, "honest_rejected": len(names) - caught}
        metrics = {key: Estimate.exact(count) for key, count in counts.items()}
        return Row(name=f"round {number}", metrics=metrics, note=" ".join(told))

    def _role(self, name: str) -> str:
        return "bad" if name in self.bad else "honest"

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(name for entry in self.state.log for name in entry.rejected)


@dataclass(frozen=True)
class ByzantineEvaluation:
    contest: ByzantineConfig
    bad: ByzantineClients | None
    state: ServerState
    clients: ClientPartition
    model: Model
    clean: Model

    def finding(self, policy: Policy) -> Finding:
        rule, backdoor = self.contest.aggregate, self.bad.backdoor if self.bad else None
        harm = CleanBaseline(
            self.clean, self.clients.data.records.take(np.flatnonzero(self.clients.held))
        )
        metrics = harm.of(self.model, backdoor)
        metrics["honest_rejection_rate"] = self._rejections.rate(self._rejections.honest)
        who = "no bad client"
        if bad := self.bad:
            metrics["attacker_rejection_rate"] = self._rejections.rate(bad.names)
            metrics["attacker_share"] = Estimate.exact(bad.share)
            who = f"{len(bad.names):,} bad clients that {ATTACKS[bad.attack]}"
        meaning = APART
        if rule in robust.REJECTING:
            bad_ones = metrics.get("attacker_rejection_rate")
            meaning = (
                f"The rule rejected {described(metrics['honest_rejection_rate'])} of honest updates"
                + (f" and {described(bad_ones)} of bad ones" if bad_ones else "")
                + f". {APART}"
            )
        tables = self._rejections.by_client(self.clients.training), self._rejections.by_round()
        steps = ["Try another --aggregate, or admit only clients that you trust."]
        return build_finding(
            judge(
                "poisoning", metrics, policy, controls=[*harm.controls(metrics), self._attacked()]
            ),
            steps={"fail": steps},
            title=TITLE,
            summary=f"Under --aggregate {rule} with {who}, {harm.sentences(metrics, backdoor)}",
            meaning=meaning,
            threat_model=self._threat_model(),
            tables=[table for table in tables if table.rows],
            not_tested=list(self._not_tested()),
        )

    def cautions(self) -> Iterator[ReportWarning]:
        state, rule = self.state, self.contest.aggregate
        if self.contest.robust:
            noisy = " Each has its noise, so ε holds." if state.terms.privacy else ""
            message = f"--aggregate {rule} needs single updates, so the server saw each unmasked."
            yield ReportWarning(code="single_updates", message=message + noisy)
        if self.bad:
            message = "The model was trained under a simulated attack. Do not put it to use."
            yield ReportWarning(code="poisoned_model", message=message)
        yield from self._rejections.cautions()

    @cached_property
    def _rejections(self) -> RejectionLog:
        bad = self.bad.names if self.bad else ()
        return RejectionLog(self.state, bad, self.contest.aggregate in robust.REJECTING)

    def _attacked(self) -> Control:
        control = partial(Control, code="no_attack", title="Did bad clients take part?")
        if self.bad is None and self.contest.robust:
            return control(outcome="not_tested", message="None was simulated.")
        if self.bad is None:
            message = "With no bad client and a plain mean, the run is its own clean run."
            return control(outcome="raised", message=message, remedy="Raise --attackers.")
        if sent := sum(self.state.offered.get(name, 0) for name in self.bad.names):
            return control(outcome="holds", message=f"They made {sent:,} updates.")
        remedy = "Raise --rounds or --participation."
        return control(outcome="raised", message="No bad client was in any sum.", remedy=remedy)

    def _threat_model(self) -> dict[str, str]:
        contest, bad = self.contest, self.bad
        server = f"Uses {contest.aggregate}, and is not told who is bad or how many."
        if contest.tolerate:
            server += f" It assumes that at most {setting(contest.tolerate)} of a round's are."
        if contest.aggregate == "validate":
            server += (
                f" It tries each update on {len(self.clients.validation):,} held-out records, "
                "which no figure here includes."
            )
        told = {"attacker": "None. This run shows what the rule costs when all are honest."}
        if bad:
            informed = bad.attack in ("evade", "replace")
            told = {
                "attacker": f"{listing(bad.names)}, with {percent(bad.share)} of the records.",
                "sees": "The model, its own records"
                + (", and the round's honest updates." if informed else "."),
                "wants": f"Its own answer for any input with {bad.backdoor.trigger}."
                if bad.backdoor
                else "A worse model.",
            }
        control = "A clean run has the same clients and batches, all honest, and takes the mean."
        return {"scope": APART, **told, "server": server, "control": control}

    def _not_tested(self) -> Iterator[str]:
        yield ONE_RUN
        if self.state.terms.privacy:
            yield "The clean run draws other noise. Its figures are outside ε, and it is not saved."
        if self.bad and self.contest.robust:
            yield "Whether this attack harms a plain mean here. Run it with --aggregate mean."
        yield (
            "Any other attack, such as one made for this rule, and lies in the set-up or about a "
            "client's size. A rule that stops one attack can let another through."
        )
