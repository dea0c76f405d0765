"""Read a text file: unpack it within the limits of size, then decode it."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import chardet
import pyarrow as pa

from leakgauge.data.tables import limits
from leakgauge.errors import InputError, first_line, listing, quote

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5hkscs", "cp932", "euc-jp", "cp949"),
    *("cp874", "cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256"),
)
"""What chardet chooses from. The code pages of DOS, old Macs and mainframes only add errors."""

_BLOCK_BYTES = 1 << 20
_SAMPLE_CELLS = 20_000
# In East Asian code pages, a bar can be the second byte of a character.
_CELL = re.compile(rb'(?:[\x80-\xff]\|?|[^\r\n\t,;"|])++')


@dataclass(frozen=True)
class Encoding:
    """The encoding that a file was read in.

    Attributes:
        name: Python's name for it.
        guessed: It is a code page that chardet told from the letters' frequencies.
    """

    name: str
    guessed: bool = False


def content_suffix(path: Path) -> str:
    """Return the extension of a file's content: ".csv" for a.csv.gz, or for a zip of one CSV."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with _unpacking(path.name), zipfile.ZipFile(path) as archive:
            return PurePosixPath(_only_member(archive, path.name)).suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _OPENERS else suffix


def read_text(
    path: Path, name: str, encoding: str | None, *, max_bytes: int, max_line_bytes: int
) -> tuple[str, Encoding]:
    """Return a file's text, without a byte-order mark, and its encoding.

    `encoding` is the user's choice; without one, chardet infers it.
    """
    opener = _OPENERS.get(path.suffix.lower(), _open_plain)
    with _unpacking(name):
        # A first pass keeps nothing, so that a small file that unpacks hugely takes no memory.
        with opener(path) as file:
            _check_size(file, name, max_bytes, max_line_bytes)
        with opener(path) as file:
            data: bytes = file.read()
    if encoding is None:
        found = infer_encoding(data, name)
        return _decode(data, name, found.name), found
    return _decode(data, name, encoding), Encoding(codecs.lookup(encoding).name)


def infer_encoding(data: bytes, name: str) -> Encoding:
    """Ask chardet which encoding `data` is in."""
    found = chardet.detect(_sample(data), include_encodings=ENCODINGS, compat_names=False)
    if (encoding := found["encoding"]) is None:
        raise InputError(
            f"{name} is not text: it holds NUL or other control characters. Save it as UTF-8, or "
            "name its encoding with --encoding."
        )
    encoding = "utf-8" if encoding in ("ascii", "utf-8-sig") else encoding
    return Encoding(encoding, guessed=not encoding.startswith("utf"))


def _sample(data: bytes) -> bytes:
    """The distinct cells that are not ASCII, which are all that tells code pages apart.

    chardet's statistics are those of prose. Given a whole table, where digits and repeated values
    swamp the names, it takes a GBK header for Big5.
    """
    if b"\0" in data[:_BLOCK_BYTES] or data.startswith(codecs.BOM_UTF8):
        return data[:_BLOCK_BYTES]
    lines = () if data.isascii() else (line for line in io.BytesIO(data) if not line.isascii())
    found = (cell[0] for line in lines for cell in _CELL.finditer(line) if not cell[0].isascii())
    cells = list(dict.fromkeys(islice(found, _SAMPLE_CELLS)))
    # UTF-8 with a few damaged cells must be refused at their line, not garbled as a code page.
    valid = [cell for cell in cells if cell.decode(errors="ignore").encode() == cell]
    cells = valid if len(valid) > max(1, len(cells) / 2) else cells
    return b"".join(cell.strip() + b"\n" for cell in cells)


def _decode(data: bytes, name: str, encoding: str) -> str:
    remedy = "Save it as UTF-8, or name its encoding with --encoding."
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(
            f"--encoding {quote(encoding)} is not a known text encoding. "
            "Leave it out, or use one such as gb18030, cp1252 or utf-16."
        ) from error
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{name}, line {line} is not {encoding} text. {remedy}") from error
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(
            f"{name}, line {line} holds a NUL character, so is not {encoding} text. {remedy}"
        )
    return text


def _check_size(file: Any, name: str, max_bytes: int, max_line_bytes: int) -> None:
    """Count bytes and lines while streaming, and stop at the first limit that is passed."""
    size = feeds = returns = unbroken = 0
    while block := file.read(_BLOCK_BYTES):
        size += len(block)
        feeds += block.count(b"\n")
        returns += block.count(b"\r")
        last = max(block.rfind(b"\n"), block.rfind(b"\r"))
        unbroken = unbroken + len(block) if last < 0 else len(block) - last - 1
        limits.check(name, size, max_bytes, "bytes when unpacked")
        limits.check(name, max(feeds, returns) - 1, limits.MAX_ROWS, "rows")
        limits.check(name, unbroken, max_line_bytes, "bytes in a line")


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    damaged = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
    try:
        yield
    # zipfile raises RuntimeError for a password or an unknown method.
    except (*damaged, RuntimeError) as error:
        # The operating system's errors have a number, and those of the decompressors have none.
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"{name} is not a complete compressed file, or has a password ({first_line(error)}). "
            "Copy or save it again."
        ) from error


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    files = [
        member
        for member in archive.namelist()
        if not member.endswith("/")
        and not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(member).parts)
    ]
    if len(files) != 1:
        held = f"several files ({listing(files, most=3)})" if files else "no file"
        raise InputError(f"{name} holds {held}. Unpack it and give the one to read.")
    return files[0]


def _open_plain(path: Path) -> AbstractContextManager[Any]:
    return path.open("rb")


@contextmanager
def _open_zip(path: Path) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive, path.name)) as file:
        yield file


_OPENERS: dict[str, Callable[[Path], AbstractContextManager[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}
