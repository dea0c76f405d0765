"""The set-up: from the sites' sums to the model that they will train."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from leakgauge.core.errors import InputError, listing
from leakgauge.data import labels
from leakgauge.data.schema import PIXELS, Category, Number, Schema
from leakgauge.federated.agreeing import Agreeing
from leakgauge.federated.budget import Book
from leakgauge.federated.local import flatten
from leakgauge.federated.orders import Agreed, Form
from leakgauge.federated.sums.encoding import TOLERANCE
from leakgauge.federated.survey import wanted
from leakgauge.federated.terms import Terms
from leakgauge.models.neural.blueprint import Blueprint
from leakgauge.models.neural.card import Card
from leakgauge.models.neural.trained import digest
from leakgauge.privacy.declared import Declared
from leakgauge.privacy.histograms import unscaled
from leakgauge.workflows.federate.designs import design_of, spending_of
from leakgauge.workflows.federate.product import blank
from leakgauge.workflows.train.origin import Origin

_BYTES = Number(name=PIXELS, centre=0, scale=255, fill=0)
DECLARE_CLASSES = 'Check --label, or declare the classes with --public, as in y = ["ill", "well"].'


def set_up(agreeing: Agreeing, code: nn.Module | None) -> None:
    """Leaves what was agreed in the journal."""
    terms, form = agreeing.terms, agreeing.form()
    declared, regression = Declared("--public", terms.public), terms.regression
    declared.check([*form.columns, terms.label])
    known = {
        name: declared.category(name) if name in form.texts else declared.number(name)
        for name in (*form.columns, *([terms.label] if regression else []))
    }
    if code is not None and form.texts:
        raise InputError(f"Your network needs numbers, but {listing(form.texts)} hold text.")
    tally = agreeing.tally(form)
    design, spending, learned = design_of(terms, tally.total), None, tally.columns
    if terms.privacy:
        numbers, texts = wanted(terms, form)
        design, spending = spending_of(terms, design, tally.total, len(numbers), len(texts))
        agreeing.journal.note(books=dict.fromkeys(terms.clients, Book(spending=spending)))
        scales = agreeing.noisy(form, spending, tally.total) if spending.counting else {}
        if texts or spending.classes:
            tally = agreeing.tally(form, spending)
        learned = tally.columns | scales
        if form.dtype == "uint8" and len(form.shape or ()) > 1:
            learned[PIXELS] = _BYTES
    classes = None if regression else _classes(terms, form, tally.classes)
    card = Card(network=terms.model, design=design, encoding=None, classes=classes)
    unresolved: list[str] = []
    if code is None:
        known = {name: column or learned.get(name) for name, column in known.items()}
        unresolved = [name for name, column in known.items() if not _usable(column)]
        card = card.model_copy(update=_encoding(terms, form, known, unresolved))
    else:
        made_up, origin = blank(form, classes), Origin(name=terms.model, code=code)
        own = origin.classes(made_up, declared, terms.label, lambda: classes or ())
        card = card.model_copy(update={"classes": own, "start": digest(code.state_dict())})
    agreed = Agreed(
        form=form,
        card=card.model_dump_json(),
        size=len(flatten(Blueprint(card, code).build(0))),
        total=tally.total,
        spending=spending,
    )
    _check_room(terms, agreed)
    agreeing.journal.note(agreed=agreed, unresolved=tuple(unresolved))


def _usable(column: Number | Category | None) -> bool:
    return column is not None and column.used


def _classes(terms: Terms, form: Form, offered: Sequence[Any]) -> tuple[Any, ...]:
    """Each once, so that 1 at one site and "1" at another are one class."""
    listed = terms.public.get(terms.label, offered)
    distinct = list({labels.label_key(label): label for label in listed}.values())
    unlisted = terms.privacy is not None and terms.label not in terms.public
    # Booleans, indicators and a network's own outputs bring a list of their own.
    indexes = form.label != "text" and (terms.own or set(distinct) <= {0, 1})
    if len(distinct) < 2 and unlisted and indexes:
        distinct = [*{*np.array([0, 1], form.label).tolist(), *distinct}]
    if len(distinct) < 2:
        raise InputError(f"{_why_no_classes(terms)} {DECLARE_CLASSES}")
    if any(isinstance(label, str) for label in distinct):
        distinct = list(map(str, distinct))
    return tuple(labels.encode([np.array(distinct)], ["The sites together"], None)[0].tolist())


def _why_no_classes(terms: Terms) -> str:
    if terms.privacy is None or terms.label in terms.public:
        return "Fewer than two classes have any records."
    if terms.privacy.unit == "client":
        return "Under --unit client, no client may say which classes it holds."
    return "Fewer than two classes stand out from the noise at any one site."


def _encoding(
    terms: Terms, form: Form, known: dict[str, Number | Category | None], unresolved: list[str]
) -> dict[str, Any]:
    columns = [
        known[name] or (Category(name=name, values=()) if name in form.texts else unscaled(name))
        for name in form.columns
    ]
    schema, label = Schema(columns=tuple(columns), shape=form.shape), known.get(terms.label)
    blind = not terms.privacy and bool(columns) and not any(map(_usable, columns))
    if blind or not schema.inputs[0] or (terms.regression and not _usable(label)):
        raise InputError(
            f"The sites cannot learn the range or the values of {listing(unresolved)} without "
            "giving too much away. Declare them with --public."
        )
    scaled = terms.regression and isinstance(label, Number)
    return {"encoding": schema} | (
        label.model_dump(include={"centre", "scale"}) if label and scaled else {}
    )


def _check_room(terms: Terms, agreed: Agreed) -> None:
    """The scale shrinks until the cohort cannot overflow. Refuse if too few digits are left."""
    encoding = agreed.encoding(terms, terms.cohort)
    if terms.protect != "none" and len(terms.clients) / encoding.scale > TOLERANCE:
        raise InputError(
            f"Under {terms.protect}, {terms.cohort:,} clients' values of up to "
            f"{encoding.clip:,.6g} would overflow, or be rounded by more than {TOLERANCE:g}. Lower "
            "--max-value or the noise, or use fewer clients or another protection."
        )
