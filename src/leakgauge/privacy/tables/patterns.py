"""Where identifiers may stand in a text, as patterns for Arrow (RE2), and what validates them."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from stdnum import luhn
from stdnum.gb import nhs
from stdnum.iso7064 import mod_11_2

from leakgauge.privacy.tables import lexicon, names, phones, schemes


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
class Shape:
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
        """A single value of this shape is no slip or coincidence, whatever its column holds."""
        return self.chance < 0.25 and self.kind not in (names.NAME, names.ADDRESS, names.DATE)


def _alone(pattern: str) -> str:
    """Not part of a longer word or number, nor a number's decimals."""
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

SHAPES = (
    Shape(names.EMAIL, r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}"),
    Shape(names.NATIONAL_ID, _alone(_CHINESE_ID), 1 / 11, check=_is_chinese_id),
    Shape(names.NATIONAL_ID, r"(?:^|[^\w-])\d{3}-\d\d-\d{4}(?:$|[^\w-])"),
    Shape(
        names.NATIONAL_ID,
        _alone(r"\d{3} \d\d \d{4}|\d{3}\.\d\d\.\d{4}"),
        0.25,
        r"\d\d[ .]\d\d+[ .]\d\d",
        schemes.SSN.is_valid_as_digits,
    ),
    Shape(names.NATIONAL_ID, _alone(_INSURANCE + "[ -]?[A-Da-d]"), 0.2, _INSURANCE),
    Shape(names.NATIONAL_ID, _alone(_NHS), 1 / 11, check=nhs.is_valid),
    Shape(names.ACCOUNT, _alone(_CARD), 0.1, r"\d(?:[ -]?\d){14}", _is_card),
    Shape(names.ACCOUNT, _alone(_IBAN), 1 / 97, check=_is_iban),
    # A British sort code and account number.
    Shape(names.ACCOUNT, _alone(r"\d\d-\d\d-\d\d[ ,/]{1,3}\d{8}"), 0.25),
    *(
        Shape(kind, _alone(schemes.written_forms(kind)), 0.15, check=schemes.is_valid_as_written)
        for kind in (names.NATIONAL_ID, names.ACCOUNT)
    ),
    Shape(
        names.PHONE, _alone(f"(?:{_INTERNATIONAL}){_EXTENSION}"), 0.2, check=phones.is_international
    ),
    Shape(names.PHONE, _alone(f"(?:{_NATIONAL}){_EXTENSION}"), check=phones.is_national),
    Shape(
        names.PHONE,
        _alone(r"(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"),
        0.25,
        r"\d{11}",
        partial(phones.is_assigned, region="CN"),
    ),
    Shape(names.PHONE, _alone(r"[2-9]\d\d \d{3} \d{4}"), 0.25, r"\d(?:[ ()-]{0,2}\d){9}"),
    Shape(names.DEVICE, _alone(_IPV4), 0.5, r"\d\.\d+\.\d+\.\d", _is_ip_address),
    Shape(names.DEVICE, _alone(_IPV6), check=_is_ip_address),
    # Digits alone in such groups are as often a time or a serial number.
    Shape(names.DEVICE, _alone(_MAC), check=lambda text: bool(re.search("[:A-Fa-f]", text))),
    Shape(
        names.ADDRESS,
        rf"\b\d{{1,5}}[A-Za-z]?,? (?:(?:[A-Z][A-Za-z.'-]*|\d+(?:st|nd|rd|th)) ){{1,3}}{_STREET}\b"
        r"|(?i:\bp\.? ?o\.? box \d)|, [A-Z]{2} \d{5}\b"
        rf"|{lexicon.HAN}[路街巷道弄村] ?\d+ ?[号號弄]|\d+(?:号楼|[栋幢棟]|单元)\d",
    ),
    Shape(
        names.ADDRESS,
        rf"(?i)^\d{{1,5}} (?:[a-z]+ ){{1,3}}{_STREET}\b|[a-z]{{3}}(?:straße|strasse|str\.|weg) \d",
        0.3,
        _ANY,
    ),
    Shape(
        names.RECORD,
        _alone(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}")
        + r"|(?:(?i:\bmrn)|(?:住院|病案|病历|门诊)号)\W{0,3}\d{4}",
    ),
    Shape(
        names.NAME,
        r"\b(?:Mrs?|Ms)\.? [A-Z][a-z]|\b(?:Miss|Dr)\.? [A-Z][a-z]+ [A-Z][a-z]|姓名:"
        rf"|\b(?:{lexicon.GIVEN}) (?:{lexicon.FAMILY})\b",
    ),
    Shape(
        names.DATE,
        rf"(?:^|[^\d.])(?:{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR})(?:$|\D)"
        # Dates that were shifted into another century are still exact.
        r"|^[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])(?:$|[ T])"
        rf"|{_YEAR} ?年 ?{_MONTH} ?月 ?{_DAY}"
        rf"|\b{_DAY}(?:st|nd|rd|th)?[ -]?{_MONTH_NAME}(?:[ ,-]*{_YEAR}|-\d\d)\b"
        rf"|\b{_MONTH_NAME}\.? {_DAY}(?:st|nd|rd|th)?,? {_YEAR}\b",
    ),
    Shape(
        names.DATE,
        rf"^(?:{_YMD}(?:\.0|T?\d{{6}})?|{_DAY}[/-]{_DAY}[/-]\d\d(?: \d\d?:.*)?"
        r"|\d\d\.[01]\d\.\d\d)$",
        0.5,
        _ANY,
    ),
)
