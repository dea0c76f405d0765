"""Whether a text is a phone number, by the numbering plans of libphonenumber."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

# Tried for a number without a country code. With all of the world's plans, any number would fit.
REGIONS = (
    *("US", "GB", "CN", "IN", "DE", "FR", "ES", "IT", "NL", "PL", "RU"),
    *("TR", "JP", "KR", "ID", "PK", "AU", "BR", "MX", "NG", "ZA"),
)


def is_international(text: str) -> bool:
    """Whether it has a country code and a length that the country uses."""
    # A single point makes it a signed decimal, such as a latitude.
    return not re.fullmatch(r"\+\d+\.\d+", text) and _is_possible(re.sub("^00", "+", text), None)


def is_national(text: str) -> bool:
    """Whether it has a length that one of the regions uses."""
    return any(_is_possible(text, region) for region in REGIONS)


def is_assigned(text: str, region: str | None) -> bool:
    """Whether it lies in a range that the region gives to subscribers."""
    from phonenumbers import PhoneNumberType, number_type

    if (number := _parse(text, region)) is None:
        return False
    kind = number_type(number)
    if kind == PhoneNumberType.FIXED_LINE:
        # Landlines fill so much of a plan, above all Germany's, that plain numbers fall among them.
        signs = (not text.isdigit(), text.lstrip("(").startswith(("0", "+")))
        return all(signs) if region == "DE" else any(signs)
    return kind in (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE_OR_MOBILE)


def _is_possible(text: str, region: str | None) -> bool:
    from phonenumbers import ValidationResult, is_possible_number_with_reason

    number = _parse(text, region)
    return (
        number is not None
        and is_possible_number_with_reason(number) == ValidationResult.IS_POSSIBLE
    )


def _parse(text: str, region: str | None) -> "PhoneNumber | None":
    # Most tables never need the library.
    from phonenumbers import NumberParseException, parse

    try:
        return parse(text, region)
    except NumberParseException:
        return None
