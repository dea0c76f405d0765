"""`leakgauge.text_plant`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from leakgauge.core import checks
from leakgauge.core.errors import InputError, quote
from leakgauge.data.texts import TextSource, read_corpus
from leakgauge.workflows.text.contexts import LANGUAGES
from leakgauge.workflows.text.manifest import MAX_CANARIES, MAX_REPEATS
from leakgauge.workflows.text.plant import Planted, draw, plant

_MOST_COUNTS = 20


def text_plant(
    corpus: TextSource,
    *,
    out: str | os.PathLike[str],
    repeats: str | Sequence[int] = "1,4,16,64",
    per_count: int = 4,
    controls: int = 20,
    format: str = "######",
    context: str | Sequence[str] = (),
    language: str = "en",
    field: str = "text",
    encoding: str | None = None,
    seed: int = 0,
) -> Planted:
    """Write a copy of a corpus with made-up secrets in it, and a manifest that lists them.

    Args:
        corpus: A text file with a record a line, a .jsonl file, or the records as strings.
        out: A folder for train.txt (or train.jsonl) and canaries.json.
        repeats: How often canaries are repeated.
        per_count: How many canaries are planted for each of `repeats`.
        controls: How many more are drawn in the same way and left out.
        format: The secret's: # is a digit, ? a capital letter, and anything else itself.
        context: Your own sentences, each with {name} in it and {secret} at its end.
        language: Of the built-in sentences and of the names: "en" or "zh".
        field: The key that holds the text, in JSON Lines.
        encoding: The corpus's, in place of the one inferred. The copy has the same.
        seed: Chooses where the lines go, and never the secrets.

    Returns:
        The paths of the two files, as `train` and `manifest`, and counts of what is in them.

    Raises:
        InputError: The corpus or a setting is wrong, or `out` already holds these files.
    """
    checks.running(seed)
    planted = _counts(repeats) * checks.whole("--per-count", per_count, 2, MAX_CANARIES)
    left_out = [0] * checks.whole("--controls", controls, 2, MAX_CANARIES)
    manifest = draw(
        planted + left_out,
        format,
        checks.one_of("--language", language, LANGUAGES),
        [context] if isinstance(context, str) else context,
    )
    records = read_corpus(corpus, "corpus", field=field, encoding=encoding)
    return plant(records, manifest, Path(out), encoding=records.encoding or "utf-8", seed=seed)


def _counts(repeats: str | Sequence[int]) -> list[int]:
    if isinstance(repeats, str):
        parts = re.findall(r"[^\s,，;]+", repeats)
        if not all(part.isdecimal() and len(part) < 10 for part in parts):
            raise InputError(f"--repeats {quote(repeats)} must be whole numbers, as in 1,4,16,64.")
        repeats = [*map(int, parts)]
    counts = {checks.whole("Each of --repeats", count, 1, MAX_REPEATS) for count in repeats}
    if not 0 < len(counts) <= _MOST_COUNTS:
        raise InputError(f"--repeats takes 1 to {_MOST_COUNTS} counts, as in 1,4,16,64.")
    return sorted(counts)
