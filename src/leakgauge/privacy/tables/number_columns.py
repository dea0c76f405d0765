"""Columns of numbers that are identifiers, although no single value would show it.

One random number in ten passes a check digit. A column in which most do is no list of quantities.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtrc

from leakgauge.core.arrays import Mask
from leakgauge.data.tables.numerals import matches
from leakgauge.privacy.tables import names, phones
from leakgauge.privacy.tables.schemes import SCHEMES, SSN

_SAMPLE = 300
# Dozens of schemes are tried on a column.
_FALSE_ALARMS = 1e-4
_GROUPED = r"^[+(]?\d(?:[ ()./-]{0,3}\d){6,21}$"
_QUANTITY = r"^\d+\.\d+$|^(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?: |$)"
# Seconds since 1970, short numbers, grouped thousands and ZIP+4 codes all fit some country's plan.
_NO_PHONE = r"^(?:1\d{9}|\d{1,9}|\d{1,3}(?:[ .]\d{3})+|\d{5}-\d{4})$"


def kinds(text: pa.Array, *, explained: bool) -> Iterator[tuple[str, Mask]]:
    """Yield the kind of identifier that most of `text` is, and where it has that form.

    Args:
        explained: It is named as a quantity or a place's code, which only a check digit overrules.
    """
    text = pc.replace_substring_regex(text, r"\.0$", "")
    fits = matches(text, _GROUPED)
    if fits.mean() < 0.5 or (fits := fits & ~matches(text, _QUANTITY)).mean() < 0.5:
        return
    at = np.flatnonzero(fits)
    sample = text.take(at[:: len(at) // _SAMPLE + 1])
    values = sample.to_pylist()
    digits = pc.replace_substring_regex(sample, r"\D", "").to_pylist()
    length = int(np.quantile([len(each) for each in digits], 0.75))
    for scheme in SCHEMES:
        # Ids that start with a year lose a zero in most rows.
        if {length, length + 1} & set(scheme.digits) and _most(scheme.is_valid_as_digits, values):
            yield scheme.kind, fits
            return
    if explained or length < 9:
        return
    if matches(sample, _NO_PHONE).mean() < 0.5 and any(
        _most(partial(phones.is_assigned, region=region), values, share=0.85, chance=0.5)
        for region in phones.REGIONS
    ):
        yield names.PHONE, fits
    # Quantities in a narrow range miss the unissued numbers too, but start with few digits.
    elif (
        length == 9
        and len({each.zfill(9)[0] for each in digits}) >= 7
        and _most(SSN.is_valid_as_digits, values, share=0.99, chance=0.88)
        and sum(len(each) < 9 for each in digits) < len(digits) / 4
    ):
        yield names.NATIONAL_ID, fits


def _most(
    check: Callable[[str], bool], values: Sequence[str], share: float = 0.75, chance: float = 0.12
) -> bool:
    """Whether `share` of the values pass, and more than look-alikes would at `chance` each."""
    misses = 0
    for seen, value in enumerate(values):
        misses += not check(value)
        if misses > 4 + (1 - share) * seen:
            return False
    hits = len(values) - misses
    return bool(
        hits >= share * len(values) and bdtrc(hits - 1, len(values), chance) < _FALSE_ALARMS
    )
