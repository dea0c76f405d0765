import bz2
import gzip
import io
import lzma
import tracemalloc
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from leakgauge.data.tables import limits, read_table
from leakgauge.data.texts import read_corpus

PLAIN = "age,城市\n31,北京\n42,上海\n"


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


PACKERS = {
    "a.csv.gz": gzip.compress,
    "a.csv.bz2": bz2.compress,
    "a.csv.xz": lzma.compress,
    "a.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "a.zip": lambda data: zipped(**{"export/a.csv": data, "__MACOSX/._a.csv": b"\0"}),
}


@pytest.mark.parametrize("rows", [6, 6000])
@pytest.mark.parametrize(
    ("encoding", "name", "values"),
    [
        ("gbk", "姓名", ["A", "B"]),
        ("gbk", "sex", ["男", "女"]),
        ("gb18030", "精神病史", ["有", "无"]),
        ("big5", "姓名", ["陳志明", "林淑芬"]),
        ("cp932", "氏名", ["山田太郎", "佐藤花子"]),
        ("cp949", "이름", ["김민수", "이영희"]),
        ("cp1251", "фамилия", ["Иванов", "Петрова"]),
        ("cp1252", "Größe", ["klein", "mittel"]),
        ("cp1252", "prénom", ["Zoé", "François"]),
        ("cp1252", "education", ["Bachelor’s degree", "Don’t know"]),
        ("cp1252", "price €", ["low", "high"]),
        ("utf-16", "姓名", ["张伟", "Zoé"]),
        ("utf-16-le", "姓名", ["张伟", "Zoé"]),
        ("utf-32", "name", ["Ann", "Bo"]),
        ("utf-8", "note", ["\x1b[1mbold", "\x01\x02"]),
    ],
)
def test_encodings_are_inferred(read, encoding, name, values, rows):
    frame = pd.DataFrame({"id": range(rows), name: values * (rows // 2), "x": 0.5})
    assert_frame_equal(read(frame.to_csv(index=False).encode(encoding)), frame)


def test_letters_that_first_come_far_down_the_file(read):
    text = "id,city\n" + "1,unknown\n" * 150_000 + "2,北京\n3,上海\n"
    assert read(text.encode("gbk"))["city"].tolist()[-2:] == ["北京", "上海"]


def test_the_flag_overrides_the_inference(read, refusal, save):
    data = "a,b\n1,x\n2,François\n".encode("cp1252")
    assert read_table(save(data, "a.csv")).encoding.name == "cp1252"
    assert read(data, encoding="cp1251")["b"][1] == "Franзois"
    assert "line 3 is not utf-8" in refusal(data, encoding="utf-8", name="a.csv")


@pytest.mark.parametrize("damage", [b"53,caf\xe9\n", "53,广州\n".encode("gbk"), b"53,\xe5\xbc"])
def test_damaged_utf8_is_not_taken_for_a_code_page(refusal, damage):
    assert "line 4 is not utf-8" in refusal(PLAIN.encode() + damage)


def test_bytes_that_are_no_text(refusal):
    assert "NUL" in refusal(bytes(range(256)) * 20)


def test_a_corpus_is_decoded_like_a_table(save):
    lines = ["患者今日入院，主诉头痛。", "血压正常，建议复查。"]
    path = save(gzip.compress("\n".join(lines).encode("gbk")), "notes.txt.gz")
    corpus = read_corpus(path, "train", field="text", encoding=None)
    assert (list(corpus.records), corpus.encoding) == (lines, "gb18030")


@pytest.mark.parametrize("name", PACKERS)
def test_compressed_files(read, refusal, name):
    packed = PACKERS[name](PLAIN.encode("gbk"))
    assert read(packed, name=name).to_dict("list") == {"age": [31, 42], "城市": ["北京", "上海"]}
    assert "complete compressed file" in refusal(packed[:-12], name=name)


def test_a_zip_of_several_files(refusal):
    assert "several files" in refusal(zipped(**{"a.csv": PLAIN, "b.csv": PLAIN}), name="a.zip")


@pytest.mark.parametrize(
    ("name", "row", "words"),
    [
        ("a.csv.gz", b"1\n", "1,000,000 rows"),
        ("a.csv.gz", b"1\r", "1,000,000 rows"),
        ("a.csv.gz", b"1,", "bytes in a line"),
        ("a.csv.zst", b"1\n", "1,000,000 rows"),
        ("a.zip", b"1\n", "1,000,000 rows"),
    ],
)
def test_limits_are_counted_while_streaming(refusal, monkeypatch, name, row, words):
    monkeypatch.setattr(limits, "MAX_ROWS", 1_000_000)
    packed = PACKERS[name](row * 12_000_000)
    tracemalloc.start()
    try:
        assert words in refusal(packed, name=name)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
