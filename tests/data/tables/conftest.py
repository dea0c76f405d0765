import gzip

import openpyxl
import pandas as pd
import pytest

from leakgauge.data.tables import ReadOptions, read_table, to_frames
from leakgauge.errors import InputError


@pytest.fixture
def save(tmp_path):
    """Write text, bytes, a frame (as Parquet) or a dict of sheets, and return the path."""

    def save(content, name=None):
        suffix = {pd.DataFrame: "parquet", dict: "xlsx"}.get(type(content), "csv")
        path = tmp_path / (name or f"t{len(list(tmp_path.iterdir()))}.{suffix}")
        if isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        elif isinstance(content, dict):
            book = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        elif isinstance(content, str):
            data = content.encode()
            path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        else:
            path.write_bytes(content)
        return path

    return save


@pytest.fixture
def read(save):
    """Save each content and type all columns together. One content gives one frame."""

    def read(*contents, name=None, forms=None, **options):
        options = ReadOptions(**options)
        tables = [read_table(save(content, name), options) for content in contents]
        frames = to_frames(tables, tables[0].columns, forms=forms, options=options)
        return frames[0] if len(frames) == 1 else frames

    return read


@pytest.fixture
def refusal(read):
    """The message with which the contents are refused: one line that names a file."""

    def refusal(*contents, **options):
        with pytest.raises(InputError) as caught:
            read(*contents, **options)
        message = str(caught.value)
        assert "\n" not in message
        assert message.startswith(options.get("name") or ("t0.", "t1."))
        return message

    return refusal
