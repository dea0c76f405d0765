"""How identifiers are written: their regular expressions, and the checks that validate a match."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from stdnum import luhn
from stdnum.gb import nhs
from stdnum.iso7064 import mod_11_2

from leakgauge.anonymity import column_names, lexicon
from leakgauge.anonymity.column_names import ACCOUNT, DEVICE, NATIONAL_ID

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

# Tried for a number without a country code. With all of the world's plans, any number would fit.
PHONE_REGIONS = (
    *("US", "GB", "CN", "IN", "DE", "FR", "ES", "IT", "NL", "PL", "RU"),
    *("TR", "JP", "KR", "ID", "PK", "AU", "BR", "MX", "NG", "ZA"),
)


def is_international_phone(text: str) -> bool:
    """Return whether `text` has a country code and a length that the country uses."""
    # A single point makes it a signed decimal, such as a latitude.
    return not re.fullmatch(r"\+\d+\.\d+", text) and _is_possible_phone(
        re.sub("^00", "+", text), None
    )


def is_national_phone(text: str) -> bool:
    """Return whether `text` has the length of a phone number in one of `PHONE_REGIONS`."""
    return any(_is_possible_phone(text, region) for region in PHONE_REGIONS)


def is_assigned_phone(text: str, region: str | None) -> bool:
    """Return whether `text` is a phone number in a range that `region` gives to subscribers."""
    from phonenumbers import PhoneNumberType, number_type

    if (number := _parse_phone(text, region)) is None:
        return False
    kind = number_type(number)
    if kind == PhoneNumberType.FIXED_LINE:
        # Landlines fill so much of a plan, above all Germany's, that plain numbers fall among them.
        signs = (not text.isdigit(), text.lstrip("(").startswith(("0", "+")))
        return all(signs) if region == "DE" else any(signs)
    return kind in (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE_OR_MOBILE)


def _is_possible_phone(text: str, region: str | None) -> bool:
    from phonenumbers import ValidationResult, is_possible_number_with_reason

    number = _parse_phone(text, region)
    return (
        number is not None
        and is_possible_number_with_reason(number) == ValidationResult.IS_POSSIBLE
    )


def _parse_phone(text: str, region: str | None) -> "PhoneNumber | None":
    # Most tables never need the library.
    from phonenumbers import NumberParseException, parse

    try:
        return parse(text, region)
    except NumberParseException:
        return None


@dataclass(frozen=True)
class NumberScheme:
    """A scheme of id, account or device numbers that python-stdnum can validate.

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
    NumberScheme("ar.cuit", (11,), r"2[0347]-\d{8}-\d"),
    NumberScheme("be.nn", (11,), r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d"),
    NumberScheme("bg.egn", (10,)),
    NumberScheme("br.cpf", (11,), r"\d{3}\.\d{3}\.\d{3}-\d\d"),
    NumberScheme("ca.sin", (9,), r"\d{3}-\d{3}-\d{3}"),
    NumberScheme("ch.ssn", (13,), r"756\.\d{4}\.\d{4}\.\d\d"),
    NumberScheme("cl.rut", (), r"\d\d?\.\d{3}\.\d{3}-[\dKk]"),
    NumberScheme("cz.rc", (10,), r"\d{6}/\d{4}"),
    NumberScheme("de.idnr", (11,)),
    NumberScheme("dk.cpr", (), r"[0-3]\d[01]\d{3}-\d{4}"),
    NumberScheme("ee.ik", (11,)),
    NumberScheme("es.dni", (), r"\d\d\.?\d{3}\.?\d{3}-?[A-Za-z]"),
    NumberScheme("es.nie", (), r"[XYZ]-?\d{7}-?[A-Z]"),
    NumberScheme("fi.hetu", (), r"\d{6}[-+A]\d{3}[\dA-Y]"),
    NumberScheme("fr.nir", (15,), r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d"),
    NumberScheme("gb.nhs", (10,)),
    NumberScheme("gr.amka", (11,)),
    NumberScheme("hr.oib", (11,)),
    NumberScheme("ie.pps", (), r"\d{7}[A-W][ABHW]?"),
    NumberScheme("il.idnr", (9,)),
    NumberScheme("in_.aadhaar", (12,), r"[2-9]\d{3}[ -]\d{4}[ -]\d{4}"),
    NumberScheme("in_.pan", (), r"[A-Z]{3}P[A-Z]\d{4}[A-Z]"),
    NumberScheme("it.codicefiscale", (), r"(?i:[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z])"),
    NumberScheme("jp.in_", (12,)),
    NumberScheme("kr.rrn", (13,), r"\d{6}-[1-8]\d{6}"),
    NumberScheme("mx.curp", (), r"[A-Z]{4}\d{6}[HM][A-Z]{5}[\dA-Z]\d"),
    NumberScheme("my.nric", (), r"\d{6}-\d\d-\d{4}"),
    NumberScheme("nl.bsn", (9,), r"\d{4}\.\d\d\.\d{3}"),
    NumberScheme("no.fodselsnummer", (11,)),
    NumberScheme("pk.cnic", (), r"\d{5}-\d{7}-\d"),
    NumberScheme("pl.pesel", (11,)),
    NumberScheme("pt.nif", (9,)),
    NumberScheme("ro.cnp", (13,)),
    NumberScheme("ru.inn", (12,)),
    NumberScheme("se.personnummer", (10, 12), r"(?:19|20)?\d{6}[-+]\d{4}"),
    NumberScheme("th.pin", (13,), r"\d-\d{4}-\d{5}-\d\d-\d"),
    NumberScheme("tr.tckimlik", (11,)),
    NumberScheme("za.idnr", (13,)),
    NumberScheme("ar.cbu", (22,), kind=ACCOUNT),
    NumberScheme("cz.bankaccount", (), r"(?:\d{1,6}-)?\d{7,10}/\d{4}", ACCOUNT),
    NumberScheme("es.ccc", (20,), r"\d{4}[ -]\d{4}[ -]\d\d[ -]\d{10}", ACCOUNT),
    NumberScheme("no.kontonr", (11,), r"\d{4}\.\d\d\.\d{5}", ACCOUNT),
    NumberScheme("nz.bankaccount", (), r"\d\d-\d{4}-\d{7}-\d{2,3}", ACCOUNT),
    NumberScheme("imei", (15,), kind=DEVICE),
)
SSN = NumberScheme("us.ssn", (9,))
"""It has no check digit, only ranges that are never issued."""


def written_forms(kind: str) -> str:
    """Return a pattern for the distinctive spellings of this kind of number."""
    return "|".join(each.written for each in SCHEMES if each.written and each.kind == kind)


def is_valid_as_written(text: str) -> bool:
    """Return whether `text` has some scheme's distinctive spelling and passes its check."""
    return any(
        each.written and re.fullmatch(each.written, text) and each.is_valid(text.replace(".", ""))
        for each in SCHEMES
    )


def _is_chinese_id(text: str) -> bool:
    # stdnum's cn.ric also wants a county that it knows, and so refuses real ids.
    return mod_11_2.is_valid(re.sub("[ -]", "", text).upper())


def _is_card(text: str) -> bool:
    return luhn.is_valid(re.sub(r"\D", "", text))


def _is_iban(text: str) -> bool:
    # It reads its registry when it is imported.
    from stdnum import iban

    # The pattern also takes in short words that follow.
    groups = text.split()
    return any(
        iban.is_valid("".join(groups[:end]), check_country=False)
        for end in range(len(groups), 0, -1)
    )


def _is_ip_address(text: str) -> bool:
    try:
        # Some logs pad each part of an IPv4 address with zeros.
        address = ipaddress.ip_address(text if ":" in text else re.sub(r"\b0+(?=\d)", "", text))
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv4Address):
        return address.packed[0] > 0
    # Short forms outside the assigned ranges are other things, such as 1::2 or a::b.
    return "::" not in text or address.ipv4_mapped is not None or not address.is_reserved


@dataclass(frozen=True)
class IdentifierFormat:
    """One way to write an identifier.

    Attributes:
        chance: How often an innocent look-alike fits. At 0, one value that fits is enough.
        alike: The look-alikes, besides plain numbers. By default, whatever fits `pattern`.
        check: Validates the pattern's group `found`.
    """

    kind: str
    pattern: str
    chance: float = 0
    alike: str | None = None
    check: Callable[[str], bool] | None = None

    @property
    def unmistakable(self) -> bool:
        """Whether one match is enough: it is no slip or coincidence, whatever its column holds."""
        return self.chance < 0.25 and self.kind not in (
            column_names.NAME,
            column_names.ADDRESS,
            column_names.DATE,
        )


def _delimited(pattern: str) -> str:
    """Wrap `pattern` so that it matches no part of a longer word or number, nor decimals."""
    before, after = r"(?:^|[^\dA-Za-z.]|\D\.)", r"(?:\.0)?(?:$|[^\dA-Za-z.]|\.\D|\.$)"
    return f"{before}(?P<found>{pattern}){after}"


_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_YMD = _YEAR + r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_STREET = (
    "(?i:street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|way|place|pl"
    "|terrace|close|crescent|square|highway|hwy|parkway|pkwy|circle|trail)"
)
_ANY = "."

_CHINESE_ID = rf"[1-8]\d{{5}}[ -]?{_YMD}[ -]?\d{{3}}[\dXx]"
_INSURANCE = r"(?i:[A-CEGHJ-PR-TW-Z]{2})(?:[ -]?\d\d){3}"  # the UK's National Insurance
_NHS = r"\d{3} ?\d{3} ?\d{4}"
_CARD = r"[2-6]\d{3}(?:(?:[ -]?\d){11,15}|(?:\.\d{4}){3})"
_IBAN = r"(?i:[A-Z]{2} ?\d\d(?:[ .-]?[A-Z\d]{4}){2,7}(?:[ .-]?[A-Z\d]{1,3})?)"
_HEX = r"[\dA-Fa-f]"
_EXTENSION = r"(?:x\d+)?"
_INTERNATIONAL = r"(?:\+ ?[1-9]|00 ?[1-9]\d{0,2}[ (])(?:[ ()./-]{0,3}\d){7,14}"
# An area code in brackets or after the trunk prefix 0, or North America's three groups.
_NATIONAL = (
    r"(?:1[-. ])?(?:\(\d{3}\)[-. ]?\d{3}[-. ]?|\d{3}[-./] ?\d{3}[-. ]|\d{3} \d{3}[-.])\d{4}"
    r"|\(\d{2,5}\) ?\d{3,5}[ -]?\d{3,4}"
    r"|0[1-9]\d{0,3}(?:[ -]| ?/ ?)(?:\d{3,4}[ -]?\d{3,4}|\d{3} \d\d \d\d)"
    r"|0[1-9](?:[ .-]\d\d){4}"
)
_IPV4 = r"\d{1,3}(?:\.\d{1,3}){3}"
_HEXTETS = f"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{0,6}}"
_IPV6 = f"{_HEX}{{1,4}}(?::{_HEX}{{1,4}}){{7}}|::(?i:ffff):{_IPV4}|{_HEXTETS}::(?:{_HEXTETS})?"
_MAC = (
    f"{_HEX}{{2}}(?::{_HEX}{{2}}){{5}}|{_HEX}{{2}}(?:-{_HEX}{{2}}){{5}}"
    rf"|{_HEX}{{4}}\.{_HEX}{{4}}\.{_HEX}{{4}}"
)

FORMATS = (
    IdentifierFormat(column_names.EMAIL, r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"),
    IdentifierFormat(
        column_names.NATIONAL_ID, _delimited(_CHINESE_ID), 1 / 11, check=_is_chinese_id
    ),
    IdentifierFormat(column_names.NATIONAL_ID, r"(?:^|[^\w-])\d{3}-\d\d-\d{4}(?:$|[^\w-])"),
    IdentifierFormat(
        column_names.NATIONAL_ID,
        _delimited(r"\d{3} \d\d \d{4}|\d{3}\.\d\d\.\d{4}"),
        0.25,
        r"\d\d[ .]\d\d+[ .]\d\d",
        SSN.is_valid_as_digits,
    ),
    IdentifierFormat(
        column_names.NATIONAL_ID, _delimited(_INSURANCE + "[ -]?[A-Da-d]"), 0.2, _INSURANCE
    ),
    IdentifierFormat(column_names.NATIONAL_ID, _delimited(_NHS), 1 / 11, check=nhs.is_valid),
    IdentifierFormat(column_names.ACCOUNT, _delimited(_CARD), 0.1, r"\d(?:[ -]?\d){14}", _is_card),
    IdentifierFormat(column_names.ACCOUNT, _delimited(_IBAN), 1 / 97, check=_is_iban),
    # A British sort code and account number.
    IdentifierFormat(column_names.ACCOUNT, _delimited(r"\d\d-\d\d-\d\d[ ,/]{1,3}\d{8}"), 0.25),
    *(
        IdentifierFormat(kind, _delimited(written_forms(kind)), 0.15, check=is_valid_as_written)
        for kind in (column_names.NATIONAL_ID, column_names.ACCOUNT)
    ),
    IdentifierFormat(
        column_names.PHONE,
        _delimited(f"(?:{_INTERNATIONAL}){_EXTENSION}"),
        0.2,
        check=is_international_phone,
    ),
    IdentifierFormat(
        column_names.PHONE, _delimited(f"(?:{_NATIONAL}){_EXTENSION}"), check=is_national_phone
    ),
    IdentifierFormat(
        column_names.PHONE,
        _delimited(r"(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"),
        0.25,
        r"\d{11}",
        partial(is_assigned_phone, region="CN"),
    ),
    IdentifierFormat(
        column_names.PHONE, _delimited(r"[2-9]\d\d \d{3} \d{4}"), 0.25, r"\d(?:[ ()-]{0,2}\d){9}"
    ),
    IdentifierFormat(
        column_names.DEVICE, _delimited(_IPV4), 0.5, r"\d\.\d+\.\d+\.\d", _is_ip_address
    ),
    IdentifierFormat(column_names.DEVICE, _delimited(_IPV6), check=_is_ip_address),
    # Digits alone in such groups are as often a time or a serial number.
    IdentifierFormat(
        column_names.DEVICE, _delimited(_MAC), check=lambda text: bool(re.search("[:A-Fa-f]", text))
    ),
    IdentifierFormat(
        column_names.ADDRESS,
        rf"\b\d{{1,5}}[A-Za-z]?,? (?:(?:[A-Z][A-Za-z.'-]*|\d+(?:st|nd|rd|th)) ){{1,3}}{_STREET}\b"
        r"|(?i:\bp\.? ?o\.? box \d)|, [A-Z]{2} \d{5}\b"
        rf"|{lexicon.HAN}[路街巷道弄村] ?\d+ ?[号號弄]|\d+(?:号楼|[栋幢棟]|单元)\d",
    ),
    IdentifierFormat(
        column_names.ADDRESS,
        rf"(?i)^\d{{1,5}} (?:[a-z]+ ){{1,3}}{_STREET}\b|[a-z]{{3}}(?:straße|strasse|str\.|weg) \d",
        0.3,
        _ANY,
    ),
    IdentifierFormat(
        column_names.RECORD,
        _delimited(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}")
        + r"|(?:(?i:\bmrn)|(?:住院|病案|病历|门诊)号)\W{0,3}\d{4}",
    ),
    IdentifierFormat(
        column_names.NAME,
        r"\b(?:Mrs?|Ms)\.? [A-Z][a-z]|\b(?:Miss|Dr)\.? [A-Z][a-z]+ [A-Z][a-z]|姓名:"
        rf"|\b(?:{lexicon.GIVEN}) (?:{lexicon.FAMILY})\b",
    ),
    IdentifierFormat(
        column_names.DATE,
        rf"(?:^|[^\d.])(?:{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR})(?:$|\D)"
        # Dates that were shifted into another century are still exact.
        r"|^[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])(?:$|[ T])"
        rf"|{_YEAR} ?年 ?{_MONTH} ?月 ?{_DAY}"
        rf"|\b{_DAY}(?:st|nd|rd|th)?[ -]?{_MONTH_NAME}(?:[ ,-]*{_YEAR}|-\d\d)\b"
        rf"|\b{_MONTH_NAME}\.? {_DAY}(?:st|nd|rd|th)?,? {_YEAR}\b",
    ),
    IdentifierFormat(
        column_names.DATE,
        rf"^(?:{_YMD}(?:\.0|T?\d{{6}})?|{_DAY}[/-]{_DAY}[/-]\d\d(?: \d\d?:.*)?"
        r"|\d\d\.[01]\d\.\d\d)$",
        0.5,
        _ANY,
    ),
)
