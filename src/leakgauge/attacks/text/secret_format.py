"""The format of a secret, which the attacker knows."""

import itertools
import math
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Self

from leakgauge.errors import InputError, quote

MAX_LENGTH = 64
FEWEST_SECRETS = 100

_ALPHABETS = {"#": string.digits, "?": string.ascii_uppercase}


@dataclass(frozen=True)
class SecretFormat:
    """A format of secrets, such as six digits, as the characters that each place may hold."""

    places: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a pattern in which # is a digit and ? a capital letter.

        Any other character, or one after a backslash, stands for itself.
        """
        pattern = cls(tuple(_ALPHABETS.get(p, p[-1]) for p in re.findall(r"\\?.", text.strip())))
        if len(pattern.places) > MAX_LENGTH or not text.isprintable():
            raise InputError(f"--format takes at most {MAX_LENGTH} printable characters.")
        if pattern.size < FEWEST_SECRETS:
            raise InputError(
                f"--format {quote(text)} allows under {FEWEST_SECRETS} secrets. Write # for each "
                "digit and ? for each letter, as in '??-####'."
            )
        return pattern

    @property
    def size(self) -> int:
        return math.prod(map(len, self.places))

    def __iter__(self) -> Iterator[str]:
        return map("".join, itertools.product(*self.places))

    def draw(self, generator: Random) -> str:
        return "".join(map(generator.choice, self.places))

    def begins(self, text: str) -> bool:
        """Return whether `text` agrees with the pattern for as long as both last."""
        return all(c in place for c, place in zip(text, self.places, strict=False))
