"""Corpora: plain text with a record a line, or JSON Lines."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from leakgauge.data.tables import limits, textfile
from leakgauge.data.tables.reading import JSON_LINES
from leakgauge.errors import InputError, quote, suggestion

TextSource: TypeAlias = str | os.PathLike[str] | Iterable[str]

MAX_BYTES = 1_000_000_000
MAX_LENGTH = 10_000_000  # characters in a line


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """
    Attributes:
        records: The texts that are not blank, in order, without the spaces that end them.
        lines: The file as it was written, blank lines included.
        numbers: The line that each record is on, from 1.
        field: The key that holds the text, in JSON Lines.
        encoding: What a file was read in.
    """

    name: str
    records: Sequence[str]
    lines: Sequence[str]
    numbers: Sequence[int]
    field: str | None
    encoding: str | None = None

    def line_for(self, text: str) -> str:
        return text if self.field is None else json.dumps({self.field: text}, ensure_ascii=False)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for record in self.records:
            digest.update(record.encode() + b"\0")
        return digest.hexdigest()


def canonical(text: str) -> str:
    """Two records are the same if they differ only in spacing."""
    return " ".join(text.split())


def read_corpus(source: TextSource, role: str, *, field: str, encoding: str | None) -> Corpus:
    """A file, or the records themselves. `role` names those in messages."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        name, (lines, encoding) = path.name, _lines(path, encoding)
        structured = textfile.content_suffix(path) in JSON_LINES
        texts = _fields(lines, name, field) if structured else lines
    else:
        name, texts, encoding = role, list(source), None
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"{role} must be a file's path, or strings that are one record each.")
        structured = any("\n" in text or "\r" in text for text in texts)
        lines = [json.dumps({field: text}) for text in texts] if structured else texts
    numbers = [at for at, text in enumerate(texts, 1) if text and not text.isspace()]
    if not numbers:
        raise InputError(f"{name} holds no text. Put one record on each line.")
    for at in numbers:
        if len(texts[at - 1]) > MAX_LENGTH:
            raise InputError(
                f"{name}, line {at}: past the limit of {MAX_LENGTH:,} characters in a record. "
                "Put one record on each line."
            )
        try:
            texts[at - 1].encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{name}, line {at}: holds half of a surrogate pair, which is no text. Remove it."
            ) from error
    return Corpus(
        name=name,
        records=[texts[at - 1].rstrip() for at in numbers],
        lines=lines,
        numbers=numbers,
        field=field if structured else None,
        encoding=encoding,
    )


def _lines(path: Path, encoding: str | None) -> tuple[list[str], str]:
    """A file's lines, and the encoding that they were read in."""
    try:
        limits.check(path.name, path.stat().st_size, MAX_BYTES, "bytes")
        text, found = textfile.read_text(
            path, path.name, encoding, max_bytes=MAX_BYTES, max_line_bytes=MAX_BYTES
        )
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    # Not splitlines, which also breaks at form feeds and at separators that JSON strings may hold.
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)], found.name


def _fields(lines: Sequence[str], name: str, field: str) -> list[str]:
    texts = []
    for at, line in enumerate(lines, 1):
        try:
            row = json.loads(line) if line.strip() else {field: None}
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict) or not row:
            raise InputError(
                f"{name}, line {at}: not a JSON object. Each line must be one, as in "
                '{"text": "…"}.'
            )
        if field not in row:
            raise InputError(
                f"{name}, line {at}: no key {quote(field)}. Name the text's with --field. "
                f"{suggestion(field, row)}"
            )
        if not isinstance(row[field], str | None):
            raise InputError(
                f"{name}, line {at}: {quote(field)} is not a string. Name the text's key with "
                "--field, and write each record as the model was given it."
            )
        texts.append(row[field] or "")
    return texts
