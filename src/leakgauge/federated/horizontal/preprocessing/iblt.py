"""Private set union: all sites' lists are read off a sum, so that none is seen on its own.

An invertible Bloom lookup table (Goodrich and Mitzenmacher). A text is cut into pieces, and each
piece is added to three cells. A cell that holds just one piece gives it away, and removing that
piece from its other cells frees further ones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from leakgauge.crypto.masks import digest
from leakgauge.stats.arrays import Floats

FIRST_CELLS, GROWTH = 600, 4
MAX_CELLS = FIRST_CELLS * GROWTH**3
# A piece is the text's hash, its own position, its part of the text, and a check.
_KEY, _POSITION, _PART, _CHECK = 6, 3, 21, 6
# Three bytes a number, so that sums weighted by up to 2²⁹ records are exact in float64.
_PLACES = np.array([1 << 16, 1 << 8, 1])
WIDTH = 1 + (_KEY + _POSITION + _PART + _CHECK) // 3


def sketch(counts: Mapping[str, int], cells: int) -> Floats:
    """Encode texts and their counts as `cells` × WIDTH numbers. No text may end in a zero byte."""
    table = np.zeros((cells, WIDTH))
    for text, count in counts.items():
        for piece in _pieces(text.encode()):
            table[_cells(piece, cells)] += count * _row(piece)
    return table.ravel()


def recover(total: Floats) -> Counter[str] | None:
    """Decode a sum of sketches into each text's total count. None if there are too many texts."""
    table = total.reshape(-1, WIDTH).astype(np.int64)
    parts, counts = defaultdict[bytes, list[bytes]](list), dict[bytes, int]()
    waiting = list(range(len(table)))
    # Garbage must not keep this going: no sound table holds more pieces than cells.
    for _ in range(4 * len(table)):
        if not waiting:
            break
        row = table[waiting.pop()].copy()
        if row[0] <= 0 or (row % row[0]).any():
            continue
        piece = (row[1:, None] // row[0] // _PLACES % 256).astype(np.uint8).tobytes()
        if piece != _checked(piece[:-_CHECK]):
            continue
        parts[piece[:_KEY]].append(piece[_KEY:-_CHECK])
        counts[piece[:_KEY]] = int(row[0])
        table[places := _cells(piece, len(table))] -= row
        waiting += places
    if table.any():
        return None
    whole = {key: b"".join(part[_POSITION:] for part in sorted(own)) for key, own in parts.items()}
    return Counter(
        {whole[key].rstrip(b"\0").decode(errors="replace"): counts[key] for key in whole}
    )


def _pieces(raw: bytes) -> Iterator[bytes]:
    key = digest("text", raw)[:_KEY]
    for at in range(0, max(len(raw), 1), _PART):
        position = (at // _PART).to_bytes(_POSITION)
        yield _checked(key + position + raw[at : at + _PART].ljust(_PART, b"\0"))


def _checked(content: bytes) -> bytes:
    return content + digest("piece", content)[:_CHECK]


def _row(piece: bytes) -> NDArray[np.int64]:
    return np.append(1, np.frombuffer(piece, np.uint8).reshape(-1, 3) @ _PLACES)


def _cells(piece: bytes, cells: int) -> list[int]:
    draws, third = digest("cells", piece), cells // 3
    return [at * third + int.from_bytes(draws[8 * at : 8 * at + 8]) % third for at in range(3)]
