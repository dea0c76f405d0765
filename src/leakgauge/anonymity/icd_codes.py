"""ICD-9 and ICD-10 codes for infectious, psychiatric and genetic conditions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.anonymity import column_names
from leakgauge.anonymity.column_names import GENETIC, INFECTIOUS, PSYCHIATRIC, ColumnName
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.data.tables.numerals import matches
from leakgauge.stats.arrays import Ints, Mask

# The starts of codes without their point. There is no category B12, but there is a vitamin.
_ICD10 = {
    INFECTIOUS: r"A\d\d|B(?:[02-9]\d|1[05-9])|J09|J1[01]|O98|R75|U0[47]|Z2[0-2]|Z717|Z861",
    PSYCHIATRIC: r"F\d\d|X[67]\d|X8[0-4]|T1491|R4585|Z81|Z865|Z915",
    GENETIC: r"Q9\d|Q87|D5[67]|D6[67]|E7[0-2]|E84|G1[0-2]|G710|Z1[45]",
}
_ICD9 = {
    INFECTIOUS: r"0\d[1-9]|0[1-9]0|1[0-3]\d|48[78]|647|79571|V0[1289]|V120",
    PSYCHIATRIC: r"29\d|3[01]\d|E95\d|V11|V170|V6284",
    GENETIC: r"758|27[01]|2770|282[4-6]|286[01]|3334|3591|V8[34]",
}
_FORM10 = r"^[A-Z]\d\d(?:\.[\dA-Z]{1,7}|\d[\dA-Z]{0,3})?$"
_FORM9 = r"^(?:(?:\d{1,3}|V\d\d|E[089]\d\d)(?:\.\d{1,2})?|V\d{3,4}|E[89]\d{3}|\d{4,5})$"
# Categories that any clinic's records are full of. They are 3% of all three-digit numbers.
_EVERYDAY9 = (
    r"^(?:038|042|244|250|27[268]|285|29[56]|30[05]|311|40[13]|41[04]|42[78]|434|486|49[136]"
    r"|530|58[45]|599|715|724|78[06])(?:\.|$)"
)
_WELL_KNOWN10 = r"^(?:A15|B18|B2[0-4]|F20|F3[1-3]|F41|Q90|Z21)"


def red_line_codes(column: ScannedColumn, name: ColumnName) -> tuple[list[str], int]:
    """Return the kinds of red-line code in a column of diagnoses, and how many rows have one."""
    named = name.says(column_names.DIAGNOSIS) and not name.says(column_names.FIGURE)
    if not named and (
        name.says(column_names.OTHER_CODE) or (column.numeric and name.says(column_names.FIGURE))
    ):
        return [], 0
    text = column.present
    if column.numeric and not named and matches(text[:1000], r"^-|\d{4}|[.,]\d{3}").any():
        return [], 0
    # A cell may list several codes, or follow a code with its description.
    text = pc.replace_substring_regex(pc.ascii_upper(text), r"^(\d{1,3}),(\d\d?)$", r"\1.\2")
    lists = pc.split_pattern_regex(pc.utf8_rtrim(text, "."), r"\.?[^\dA-Z.]+")
    words, cell = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    leads = np.diff(cell, prepend=-1) > 0
    rows = column.counts[cell] * leads

    form10 = matches(words, _FORM10)
    if not (named or _is_icd10(words.filter(form10), rows[form10].sum() / rows.sum())):
        # In free text only a code with its point can be told from a room or a vitamin.
        form10 &= matches(words, r"^[ABF]\d\d\.\d") & ~leads
    form9 = matches(words, _FORM9)
    form9 &= (form9 & leads)[np.flatnonzero(leads)][cell]
    # Saved as a number, 042 loses its zero.
    padded = pc.replace_substring_regex(words, r"^(\d)(\.|$)", r"0\1\2")
    padded = pc.replace_substring_regex(padded, r"^(\d\d)(\.|$)", r"0\1\2")
    form9 &= leads | matches(words, r"^(?:\d{3}|[VE])")
    if not form9.any() or not _is_icd9(words, padded, form9, rows, named=named):
        form9[:] = False

    bare = pc.replace_substring(padded, ".", "")
    kinds, shown = list[str](), np.zeros(len(text), bool)
    for kind in _ICD10 if (form9 | form10).any() else ():
        red = form10 & matches(bare, f"^(?:{_ICD10[kind]})")
        red |= form9 & matches(bare, f"^(?:{_ICD9[kind]})")
        if red.any():
            kinds.append(kind)
            shown[cell[red]] = True
    return kinds, int(column.counts[shown].sum())


def _is_icd10(codes: pa.Array, share: float) -> bool:
    if share < 0.5:
        return False
    letters = pc.utf8_slice_codeunits(codes, 0, 1).unique().to_pylist()
    return bool(
        matches(codes, r"\.").any()
        or (len(letters) >= 3 and max(letters) > "H")
        or matches(codes, _WELL_KNOWN10).mean() >= 0.25
    )


def _is_icd9(words: pa.Array, padded: pa.Array, form: Mask, rows: Ints, *, named: bool) -> bool:
    share = rows / rows.sum()
    full = form & matches(words, r"^(?:\d{3}|[VE])")
    if named:
        # Not a column of grades 0 to 4, nor one of measurements.
        return bool(full.sum() >= 0.3 * form.sum() and not matches(words, r"^\d+\.\d{3}").any())
    if share[form].sum() < 0.5 or share[full].sum() < 0.4:
        return False
    numbers = share[full & matches(words, r"^\d")].sum()
    if numbers >= 0.4 and (form & matches(words, r"^(?:V\d\d|E[89]\d\d|0\d\d\.\d)")).any():
        return True
    everyday = form & matches(padded, _EVERYDAY9)
    hundreds = pc.utf8_slice_codeunits(padded.filter(everyday), 0, 1).unique()
    return bool(share[everyday].sum() >= 0.3 and len(hundreds) >= 2)
