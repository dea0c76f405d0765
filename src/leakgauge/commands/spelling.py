"""Name an option in an error as the caller spelt it.

Messages throughout the source name options by their flags. They are respelt here, once, as they
leave a command: `--check attribute` is `check="attribute"` in Python, and `check = "attribute"` in
leakgauge.toml.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from leakgauge.commands.options import Option, Options
from leakgauge.errors import InputError

Spelling: TypeAlias = Literal["shell", "python", "toml"]

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_TOKEN = re.compile(
    rf"""
    {_QUOTED} | `(?!--)[^`]*`                   # The user's own text, and whole shell commands.
    | (?<![\w/.-])(?P<flag>--[a-z]+(?:-[a-z]+)*)(?![\w-]|\.\w)
      (?:[ ](?P<value>{_QUOTED}|(?!--)[^\s`()]*[^\s`().,;:?]))?
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_PLACEHOLDER = re.compile(r"[A-Z]+")
# Words of a help text that are none of the option's values.
_PROSE = {
    *("an", "and", "are", "as", "at", "but", "by", "can", "file", "for", "from", "has", "if"),
    *("in", "is", "it", "may", "name", "names", "needs", "of", "on", "or", "that", "the", "to"),
    *("what", "with", "without"),
}


@contextmanager
def respelling_errors(options: type[Options], spelling: Spelling) -> Iterator[None]:
    """Respell the flags of `options` in an `InputError` that leaves the block."""
    try:
        yield
    except InputError as error:
        error.args = (respell(str(error), options, spelling),)
        raise


def respell(text: str, options: type[Options], spelling: Spelling) -> str:
    """Replace each flag of `options` in `text`, with its value, by its Python or TOML form."""
    if spelling == "shell" or "--" not in text:
        return text
    by_flag: dict[str, Option] = {}
    for each in options.declared().values():
        if not (spelling == "toml" and each.not_in_toml):
            negated = [f"--no-{each.flag[2:]}"] if each.is_switch else []
            by_flag |= dict.fromkeys([*each.flags, *negated], each)
    equals = "=" if spelling == "python" else " = "

    def replace(match: re.Match[str]) -> str:
        flag, word = match["flag"], match["value"]
        if (option := by_flag.get(flag)) is None:
            return match[0]
        rest = f" {word}" if word else ""
        if option.is_switch:
            state = str(flag in option.flags)
            return f"{option.name}{equals}{state if spelling == 'python' else state.lower()}{rest}"
        if word and (value := _value(option, word, spelling)):
            return f"{option.name}{equals}{value}"
        bare = spelling == "toml" or text.startswith("'s ", match.end())
        return f"{option.name}{'' if bare else '='}{rest}"

    return _TOKEN.sub(replace, text)


def _value(option: Option, word: str, spelling: Spelling) -> str | None:
    """The word after a flag as Python or TOML writes it, or None if it is the sentence going on."""
    if word[0] in "'\"" or _PLACEHOLDER.fullmatch(word) or _NUMBER.fullmatch(word):
        return word
    name, equals, setting = word.partition("=")
    if equals and option.is_mapping:
        bare = _NUMBER.fullmatch(setting) or _PLACEHOLDER.fullmatch(setting)
        setting = setting if bare else f'"{setting}"'
        return f'{{"{name}": {setting}}}' if spelling == "python" else f"{{ {name} = {setting} }}"
    if word in _known_words(option) or re.search(r"[:/=]|\w\.\w", word):
        return f'"{word}"'
    return None


def _known_words(option: Option) -> Collection[str]:
    """The words that an option takes: its choices, or else those that its help lists."""
    if option.choices is not None:
        return option.choices
    if option.shell_type is not str or option.is_mapping or option.metavar == "COLUMN":
        return ()
    return set(re.findall(r"[a-z][a-z-]+", option.help)) - _PROSE
