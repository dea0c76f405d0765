import csv
import io
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from leakgauge.data.input_spec import ColumnSpec
from leakgauge.errors import InputError

quick = settings(
    max_examples=60,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
records = st.tuples(
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_infinity=False),
    st.text("ab é中,;|\t\n\"'", max_size=8).map("<{}>".format),
    st.booleans(),
)


@pytest.mark.slow
@quick
@given(
    rows=st.lists(records, min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_round_trip(read, rows, delimiter, decimal, quoting, end):
    frame = pd.DataFrame(rows, columns=["id", "x", "note", "ok"])
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writerow(frame.columns)
    for number, x, note, ok in rows:
        writer.writerow([number, repr(x).replace(".", decimal) if x == x else "", note, ok])
    assert_frame_equal(read(file.getvalue(), decimal=decimal), frame, check_exact=True)
    for result in read(file.getvalue(), frame, decimal=decimal):
        assert_frame_equal(result, frame, check_exact=True)


pieces = [*',,,;\n\n\n\r" \t?-.a0', "1", "1.234", "1e999", "9" * 20, "True", "é", "Total", "NA"]
forms = [
    None,
    ColumnSpec(),
    ColumnSpec(kind="number"),
    ColumnSpec(kind="category", known=(1, 2.5)),
    ColumnSpec(kind="category", known=("a", None)),
    ColumnSpec(kind="category", known=(1,), pandas_category=True),
    ColumnSpec(kind="category", pandas_category=True),
]


@quick
@given(
    header=st.sampled_from(["", "x\n", "x,y\n"]),
    body=st.lists(st.sampled_from(pieces), max_size=14).map("".join),
    form=st.sampled_from(forms),
)
def test_any_text_is_read_or_refused(read, header, body, form):
    with suppress(InputError):
        read(header + body, forms=form and {"x": form})
