import gzip

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leakgauge.data.tables import ReadOptions, limits, read_table, to_frames
from leakgauge.errors import InputError

PLAIN = "age,年收入,city\n31,1.5,Rome\n42,1200.25,New York\n53,-3.0,Oslo\n"
SEMI = PLAIN.replace(",", ";")
ROWS = "".join(f"{age},{age * 2},a\n" for age in range(20, 40))

SAME = {
    "plain": PLAIN,
    "byte-order mark": "\ufeff" + PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": SEMI.replace(".", ","),
    "thousands points": SEMI.replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": SEMI.replace("1200", "1\u00a0200"),
    "thousands commas": PLAIN.replace("1200.25", '"1,200.25"'),
    "minus sign": PLAIN.replace("-", "−"),
    "sep line": "sep=;\r\n" + SEMI,
    "title": "Patients, 2024\n\n" + SEMI,
    "padded title": "Patients,,\n,,\n" + PLAIN,
    "export details": "Exported by,Ann\nOn,Monday\n\n" + PLAIN,
    "blank rows": "\n" + PLAIN.replace("Rome\n", "Rome\n\n  \n,,\n") + ",,,,\n\n",
    "edge columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "rows end with a separator": PLAIN.replace("\n", ",\n").replace("city,", "city"),
    "header ends with a separator": PLAIN.replace("city", "city,"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "spaced quotes": "".join('"' + x.replace(",", '", "') + '"\n' for x in PLAIN.splitlines()),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_ways_to_save_one_table(read, text):
    expected = {
        "age": [31, 42, 53],
        "年收入": [1.5, 1200.25, -3],
        "city": ["Rome", "New York", "Oslo"],
    }
    assert_frame_equal(read(text), pd.DataFrame(expected))


@pytest.mark.parametrize("name", ["a.CSV", "a.csv.gz", "a.tsv.gz", "a.txt", "a.data"])
def test_extensions(read, name):
    assert_frame_equal(read(PLAIN, name=name), read(PLAIN))


def test_spaces_separate_only_outside_csv(read):
    assert read("a b\n1 2\n", name="a.data").to_dict("list") == {"a": [1], "b": [2]}
    assert read("full name\nAnn Lee\n").to_dict("list") == {"full name": ["Ann Lee"]}


@pytest.mark.parametrize(
    "text",
    [
        "age,sex,score\n1,40,f,0.5\n2,41,m,1.5\n3,40,f,2\n",
        '"age" "sex" "score"\n"1" 40 "f" 0.5\n"2" 41 "m" 1.5\n"3" 40 "f" 2\n',
        "age\tsex\tscore\nS-7\t40\tf\t0.5\nS-9\t41\tm\t1.5\nS-4\t40\tf\t2\n",
        '"age";"sex";"score"\n"17";40;"f";0,5\n"3";41;"m";1,5\n"8";40;"f";2\n',
        '"","age","sex","score"\n"1",40,"f",0.5\n"2",41,"m",1.5\n"3",40,"f",2\n',
        "Cohort of 2024\n\nage,sex,score\n1,40,f,0.5\n2,41,m,1.5\n3,40,f,2\n",
    ],
)
def test_row_names_from_r_shift_no_column(save, text):
    table = read_table(save(text))
    assert table.index_columns == ("Unnamed: 0",)
    frame = to_frames([table], table.columns[1:])[0]
    expected = {"age": [40, 41, 40], "sex": ["f", "m", "f"], "score": [0.5, 1.5, 2]}
    assert frame.to_dict("list") == expected


def test_row_names_before_one_or_two_columns(read):
    assert read("age\n1,40\n2,41\n3,42\n")["age"].tolist() == [40, 41, 42]
    assert read("age,sex\nAnn,40,f\nBo,41,m\nCy,42,m\n")["age"].tolist() == [40, 41, 42]


def test_quoted_cells_keep_separators_and_line_breaks(read):
    frame = read('a,b\n1,"x, ""y"" ,\nz"\n2,5" nail\n')
    assert frame["b"].tolist() == ['x, "y" ,\nz', '5" nail']


def test_saved_index_keeps_the_name_from_pandas(save):
    table = read_table(save(pd.DataFrame({"a": [5, 6]}).to_csv()))
    assert (table.columns, table.index_columns) == (["Unnamed: 0", "a"], ("Unnamed: 0",))
    assert len(table) == 2
    assert read_table(save(PLAIN)).index_columns == ()


@pytest.mark.parametrize("header", ["0,1,2,3,y", "2019,2020,2021,2022,y", "id,7,3,9,y"])
def test_numbers_as_names(read, header):
    assert list(read(header + "\n5,6,7,8,a\n1,2,3,4,b\n")) == header.split(",")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        ("\n , \n", "is empty"),
        ("a,b\n", "no rows"),
        (ROWS, "header seems to be missing"),
        ("63,?,x\n" + ROWS, "header seems to be missing"),
        ("p,x\ne,x\np,b\n", "header seems to be missing"),
        ("a,b,a \n1,2,3\n", "2 columns named 'a'"),
        ("a,,c\n" + ROWS, "column 2, after 'a', has values but no name"),
        ("a,b,c\n1,1,2,x\n1,3,4,y\n", "column 4, after 'c', has values but no name"),
        ("id,b,c\n1,3,2,x\n2,3,4,y\n", "If the first column holds row names"),
        ("a,b,c\n" + ROWS + "1,2\n", "line 22 has 2 cells"),
        ('a,b,c\n1,2,"x\ny"\n\n1,2,3,4\n' + ROWS, "line 5 has 4 cells"),
        ('a,b,c\n1,2,"x\n' + ROWS, "line 2: a quote"),
        ("a,b,c\n" + ROWS * 10 + '1,2,"x\n' + ROWS, "line 202: a quote"),
        ("a,b,c\nyears,kg,\n" + ROWS, "line 2 looks like units"),
        ("a,b,c\n-,-,\n" + ROWS, "line 2 looks like units"),
        ("a,b,c\n,kg,\n" + ROWS, "line 2 looks like units"),
        ("a,b,c\n" + ROWS + "a,b,c\n" + ROWS, "line 22 repeats the header"),
        ("a,b,c\n" + ROWS + "Total,1180,\n", "line 22 looks like totals"),
        ("a,b,c\n" + ROWS + "590,1180,\n", "line 22 looks like totals"),
        ("a,b,c\n" + ROWS + "\nSource: us,,\n", "line 23 looks like totals or a note"),
        ("a,b,c\n" + ROWS * 10 + "1,2," + "x" * 140_000, "characters in a cell, in column 'c'"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_refusals(refusal, content, words):
    assert words in refusal(content)


def test_a_sparse_or_large_last_record_is_kept(read):
    assert len(read("a,b,c\n" + ROWS + "41,,\n")) == 21
    assert len(read("a,b,c\n" + ROWS + "99999,5,z\n")) == 21


def test_files_that_are_not_tables(refusal, tmp_path):
    assert "complete compressed file" in refusal(
        gzip.compress(PLAIN.encode())[:-9], name="a.csv.gz"
    )
    assert "Save it as" in refusal("{}", name="a.docx")
    with pytest.raises(InputError, match="is not a file"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "gone.csv")


def test_wrong_options(read):
    with pytest.raises(InputError, match="--encoding 'klingon'"):
        read(PLAIN, encoding="klingon")
    with pytest.raises(InputError, match="--decimal"):
        ReadOptions(decimal=";")
    with pytest.raises(InputError, match="Did you mean 'city'"):
        read(PLAIN, text=("City",))


def test_only_the_named_columns_are_typed_in_their_order(save):
    table = read_table(save("a,b,c\n1,inf,x\n2,3,y\n"))
    assert to_frames([table], ["c", " a"])[0].to_dict("list") == {"c": ["x", "y"], " a": [1, 2]}
    with pytest.raises(InputError, match=r"t0\.csv has no column 'A'\. Did you mean 'a'"):
        to_frames([table], ["A"])


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [
        ("MAX_BYTES", 10, "10 bytes"),
        ("MAX_BYTES", 1000, "1,000 bytes when unpacked"),
        ("MAX_ROWS", 999, "999 rows"),
        ("MAX_COLUMNS", 2, "2 columns"),
    ],
)
def test_limits(refusal, monkeypatch, limit, value, words):
    monkeypatch.setattr(limits, limit, value)
    assert words in refusal("a,b,c\n" + "1,2,3\n" * 1000, name="a.csv.gz")
