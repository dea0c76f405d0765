"""Numbering schemes for people, accounts and devices, which python-stdnum validates."""

import re
from dataclasses import dataclass
from importlib import import_module

from leakgauge.privacy.tables.names import ACCOUNT, DEVICE, NATIONAL_ID


@dataclass(frozen=True)
class Scheme:
    """One country's kind of number.

    Attributes:
        module: Its module in python-stdnum.
        digits: Its lengths as plain digits. Empty if no check digit would tell it from a quantity.
        written: A spelling that is distinctive enough to look for in free text.
    """

    module: str
    digits: tuple[int, ...] = ()
    written: str | None = None
    kind: str = NATIONAL_ID

    def is_valid(self, text: str) -> bool:
        return bool(import_module(f"stdnum.{self.module}").is_valid(text))

    def is_valid_as_digits(self, text: str) -> bool:
        """Validate the digits alone, with the leading zeros that a numeric column has lost."""
        digits = re.sub(r"\D", "", text)
        length = min((n for n in self.digits if n >= len(digits)), default=0)
        return self.is_valid(digits.zfill(length))


SCHEMES = (
    Scheme("ar.cuit", (11,), r"2[0347]-\d{8}-\d"),
    Scheme("be.nn", (11,), r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d"),
    Scheme("bg.egn", (10,)),
    Scheme("br.cpf", (11,), r"\d{3}\.\d{3}\.\d{3}-\d\d"),
    Scheme("ca.sin", (9,), r"\d{3}-\d{3}-\d{3}"),
    Scheme("ch.ssn", (13,), r"756\.\d{4}\.\d{4}\.\d\d"),
    Scheme("cl.rut", (), r"\d\d?\.\d{3}\.\d{3}-[\dKk]"),
    Scheme("cz.rc", (10,), r"\d{6}/\d{4}"),
    Scheme("de.idnr", (11,)),
    Scheme("dk.cpr", (), r"[0-3]\d[01]\d{3}-\d{4}"),
    Scheme("ee.ik", (11,)),
    Scheme("es.dni", (), r"\d\d\.?\d{3}\.?\d{3}-?[A-Za-z]"),
    Scheme("es.nie", (), r"[XYZ]-?\d{7}-?[A-Z]"),
    Scheme("fi.hetu", (), r"\d{6}[-+A]\d{3}[\dA-Y]"),
    Scheme("fr.nir", (15,), r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d"),
    Scheme("gb.nhs", (10,)),
    Scheme("gr.amka", (11,)),
    Scheme("hr.oib", (11,)),
    Scheme("ie.pps", (), r"\d{7}[A-W][ABHW]?"),
    Scheme("il.idnr", (9,)),
    Scheme("in_.aadhaar", (12,), r"[2-9]\d{3}[ -]\d{4}[ -]\d{4}"),
    Scheme("in_.pan", (), r"[A-Z]{3}P[A-Z]\d{4}[A-Z]"),
    Scheme("it.codicefiscale", (), r"(?i:[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z])"),
    Scheme("jp.in_", (12,)),
    Scheme("kr.rrn", (13,), r"\d{6}-[1-8]\d{6}"),
    Scheme("mx.curp", (), r"[A-Z]{4}\d{6}[HM][A-Z]{5}[\dA-Z]\d"),
    Scheme("my.nric", (), r"\d{6}-\d\d-\d{4}"),
    Scheme("nl.bsn", (9,), r"\d{4}\.\d\d\.\d{3}"),
    Scheme("no.fodselsnummer", (11,)),
    Scheme("pk.cnic", (), r"\d{5}-\d{7}-\d"),
    Scheme("pl.pesel", (11,)),
    Scheme("pt.nif", (9,)),
    Scheme("ro.cnp", (13,)),
    Scheme("ru.inn", (12,)),
    Scheme("se.personnummer", (10, 12), r"(?:19|20)?\d{6}[-+]\d{4}"),
    Scheme("th.pin", (13,), r"\d-\d{4}-\d{5}-\d\d-\d"),
    Scheme("tr.tckimlik", (11,)),
    Scheme("za.idnr", (13,)),
    Scheme("ar.cbu", (22,), kind=ACCOUNT),
    Scheme("cz.bankaccount", (), r"(?:\d{1,6}-)?\d{7,10}/\d{4}", ACCOUNT),
    Scheme("es.ccc", (20,), r"\d{4}[ -]\d{4}[ -]\d\d[ -]\d{10}", ACCOUNT),
    Scheme("no.kontonr", (11,), r"\d{4}\.\d\d\.\d{5}", ACCOUNT),
    Scheme("nz.bankaccount", (), r"\d\d-\d{4}-\d{7}-\d{2,3}", ACCOUNT),
    Scheme("imei", (15,), kind=DEVICE),
)
SSN = Scheme("us.ssn", (9,))
"""It has no check digit, only ranges that are never issued."""


def written_forms(kind: str) -> str:
    """Return a pattern for the distinctive spellings of this kind of number."""
    return "|".join(each.written for each in SCHEMES if each.written and each.kind == kind)


def is_valid_as_written(text: str) -> bool:
    return any(
        each.written and re.fullmatch(each.written, text) and each.is_valid(text.replace(".", ""))
        for each in SCHEMES
    )
