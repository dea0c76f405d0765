"""Declare an option once, as a field of a frozen dataclass.

The flag, the Python keyword, the key in leakgauge.toml, the help, the validation, the provenance
and the table in docs/options.md all derive from that declaration.
"""

import builtins
import dataclasses
import os
import sys
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    TypeAlias,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)

from leakgauge.errors import InputError, quote
from leakgauge.runtime import validation

T = TypeVar("T")
# One name or several. The options object holds them as a tuple, each once.
Names: TypeAlias = str | Sequence[str]
Location: TypeAlias = str | os.PathLike[str]
Limits: TypeAlias = str | Path | Mapping[str, object] | None
FileRole: TypeAlias = Literal["data", "input", "model", "cache", "output"]

# The default of an option that has none.
REQUIRED: Any = MISSING

# The help shows these panels first and last, and a command's own between them.
_PANEL_RANKS = {"Data": -2, "Model": -1, "Report": 1, "Files": 2, "Running": 3}
_TOML_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    dict: "a table such as { max_depth = 8 }",
    list: "a list",
}
_MOST_PATHS = 10_000


class Marks(TypedDict, total=False):
    """What a declaration may state besides its default. `Option` explains each."""

    doc: str | None
    panel: str
    metavar: str | None
    flags: Sequence[str]
    argument: bool
    python_only: bool
    repeatable: bool
    shell_type: type
    shell_default: object
    parse: Callable[[Any], object] | None
    convert: Callable[[Any], object] | None
    choices: Collection[str] | None
    within: tuple[int, int | None] | None
    check: Callable[[str, Any], object] | None
    file: FileRole | None
    in_folder: str | None
    section: Literal["data", "model"] | None
    not_in_toml: str | None
    recorded: bool | str


@dataclass(frozen=True, kw_only=True)
class Option:
    """One option of a command, with everything that is derived from its declaration.

    Attributes:
        name: The Python keyword, and the key in leakgauge.toml.
        annotation: The type as it was written.
        types: The members of that type. One that only type checkers import is `Any`.
        default: Python's default, or `REQUIRED`.
        positional: Whether Python takes it by position too.
        help: The text for `--help`, and for the docstring unless there is a `doc`.
        doc: The text for the docstring, where Python takes more than a shell does.
        panel: Its heading in `--help`.
        metavar: What stands for its value in `--help`.
        flags: Its spellings in a shell. The default is the name, with hyphens.
        argument: Whether a shell takes it by position, without a flag.
        python_only: Whether it takes objects that neither a shell nor leakgauge.toml can give.
        repeatable: Whether its flag may be given several times. True of a sequence by default.
        shell_type: What a shell's word is read as. It follows from the type and `file`.
        shell_default: The default in a shell, where it differs from Python's, or `REQUIRED`.
        parse: Turns what a shell gave into what Python would be given.
        convert: Normalises a value other than None, whoever gave it. It refuses nothing.
        choices: The only words allowed.
        within: The least and greatest whole number allowed.
        check: Takes the flag and the value, and raises `InputError` for a wrong one.
        file: What kind of path it is: records ("data"), another file that is read ("input"), a
            model's file or name ("model"), a folder of cached results, or an "output".
        in_folder: A glob pattern for the files that are read, if it names a folder.
        section: The section of leakgauge.toml that gives it to every check.
        not_in_toml: What to do instead, if leakgauge.toml may not set it.
        recorded: Whether `Options.provenance` holds it, or the key to hold it under.
    """

    name: str
    annotation: object
    types: tuple[Any, ...]
    default: Any
    positional: bool
    help: str
    flags: Sequence[str]
    repeatable: bool
    shell_type: type
    shell_default: object
    doc: str | None = None
    panel: str = "Options"
    metavar: str | None = None
    argument: bool = False
    python_only: bool = False
    parse: Callable[[Any], object] | None = None
    convert: Callable[[Any], object] | None = None
    choices: Collection[str] | None = None
    within: tuple[int, int | None] | None = None
    check: Callable[[str, Any], object] | None = None
    file: FileRole | None = None
    in_folder: str | None = None
    section: Literal["data", "model"] | None = None
    not_in_toml: str | None = None
    recorded: bool | str = False

    @property
    def flag(self) -> str:
        return self.flags[0]

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    @property
    def is_switch(self) -> bool:
        return self.shell_type is bool

    @property
    def is_mapping(self) -> bool:
        return any(get_origin(each) in (Mapping, dict) for each in self.types)

    def validate(self, value: Any) -> None:
        """Refuse a value outside the declared choices, range or check."""
        if value is None and NoneType in self.types:
            return
        for each in value if self.repeatable and isinstance(value, tuple | list) else [value]:
            if self.choices is not None:
                validation.one_of(self.flag, each, self.choices)
            if self.within is not None:
                validation.whole(self.flag, each, *self.within)
        if self.check is not None:
            self.check(self.flag, value)

    def check_toml_type(self, value: object) -> None:
        """Refuse a TOML value of another type. `exact = "no"` would otherwise count as true."""
        allowed = [kind for each in self.types for kind in _toml_types(each)]
        if self.repeatable and not self.is_mapping:
            allowed.append(list)
        if type(value) not in allowed:
            wanted = _TOML_WORDS[allowed[0]]
        elif isinstance(value, list) and Sequence[str] in self.types:
            wanted = "" if all(isinstance(each, str) for each in value) else _TOML_WORDS[str]
        else:
            wanted = ""
        if wanted:
            raise InputError(f"{self.name} must be {wanted}, not {quote(value)}.")


@dataclass(frozen=True)
class _Declaration:
    """What stands in a class body until `Options.__init_subclass__` makes a field of it."""

    default: Any
    help: str | None
    marks: Mapping[str, Any]
    like: "type[Options] | Marks | None"
    positional: bool = False


_INHERITED: Any = object()


def option(default: T, help: str, **marks: Unpack[Marks]) -> T:
    """Declare a keyword with a default."""
    return cast(T, _Declaration(default, help, marks, None))


def required(
    help: str | None = None, *, like: "type[Options] | Marks | None" = None, **marks: Unpack[Marks]
) -> Any:
    """Declare a keyword without a default.

    Args:
        like: Marks to start from, or a group with an option of the same name.
    """
    return _Declaration(REQUIRED, help, marks, like)


def positional(
    help: str | None = None,
    *,
    kw_only: Literal[False],
    default: object = REQUIRED,
    like: "type[Options] | Marks | None" = None,
    **marks: Unpack[Marks],
) -> Any:
    """Declare an option that Python also takes by position, in the order of declaration.

    Args:
        kw_only: Type checkers know that a field is positional only by these very words.
        like: Marks to start from, or a group with an option of the same name.
    """
    return _Declaration(default, help, marks, like, positional=True)


def same_as(
    group: "type[Options]",
    *,
    default: object = _INHERITED,
    help: str | None = None,
    **marks: Unpack[Marks],
) -> Any:
    """Declare the option of this name as `group` does, but for the changes given."""
    return _Declaration(default, help, marks, group)


# `option` and `same_as` are no field specifiers, so that type checkers see them as defaults.
@dataclass_transform(
    kw_only_default=True, frozen_default=True, field_specifiers=(required, positional)
)
class Options:
    """The base of every command's options. A subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        for name, annotation in cls.__annotations__.items():
            declaration = vars(cls).get(name)
            if not isinstance(declaration, _Declaration):
                raise TypeError(f"Declare {cls.__name__}.{name} with option() or its like.")
            setattr(cls, name, _field(cls, name, annotation, declaration))
        # No repr: options hold keys and records.
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, each in self.declared().items():
            if each.convert and (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, each.convert(value))
            elif each.convert is unique_names and NoneType not in each.types:
                object.__setattr__(self, name, ())

    @classmethod
    def declared(cls) -> Mapping[str, Option]:
        """The options by name, in the order of `--help`."""
        return _declared(cast(Any, cls))

    def validate(self) -> None:
        """Refuse wrong values. Extend it, after `super()`, for rules that span several options."""
        for name, each in self.declared().items():
            each.validate(getattr(self, name))

    def check_needs(self, needed: str, dependents: Sequence[str]) -> None:
        """Refuse any of `dependents` that is set while the option `needed` is not."""
        declared = self.declared()
        if getattr(self, needed) is not None:
            return
        if any(getattr(self, name) not in (declared[name].default, {}) for name in dependents):
            *others, last = (declared[name].flag for name in dependents)
            raise InputError(f"{', '.join(others)} and {last} need {declared[needed].flag}.")

    def provenance(self) -> dict[str, Any]:
        """The recorded options as JSON, in the order of declaration. A path gives only its name."""
        fields = vars(type(self))["__dataclass_fields__"].values()
        return {
            each.name if each.recorded is True else each.recorded: _json(getattr(self, each.name))
            for each in (field.metadata["option"] for field in fields)
            if each.recorded
        }

    def input_files(self) -> list[Path]:
        """The existing files that the options name, other than outputs. None may be overwritten."""
        return [
            path
            for name, each in self.declared().items()
            if each.file != "output"
            for path in _files_named(getattr(self, name), each.in_folder)
        ]


def unique_names(given: Names | None) -> tuple[str, ...]:
    """One name or several as a tuple, each once."""
    if isinstance(given, str):
        return (given,)
    return tuple(dict.fromkeys(() if given is None else given))


def _field(cls: type, name: str, annotation: object, declaration: _Declaration) -> Any:
    """The dataclass field for a declaration, with its `Option` and stated marks as metadata."""
    default, like = declaration.default, declaration.like
    stated: dict[str, Any] = {}
    if isinstance(like, type):
        model = vars(like)["__dataclass_fields__"][name]
        stated |= model.metadata["stated"]
        default = model.default if default is _INHERITED else default
    elif like:
        stated |= like
    if declaration.help:
        # An inherited `doc` would hide the new help from Python's users.
        stated |= {"help": declaration.help, "doc": None}
    stated |= declaration.marks
    types = _members(annotation, cls.__module__)
    declared = Option(
        name=name,
        annotation=annotation,
        types=types,
        default=default,
        positional=declaration.positional,
        **_implied(name, types, default, stated) | stated,
    )
    return dataclasses.field(
        default=default,
        kw_only=not declaration.positional,
        metadata={"option": declared, "stated": stated},
    )


def _implied(
    name: str, types: Sequence[Any], default: object, stated: Mapping[str, Any]
) -> dict[str, Any]:
    """The marks that follow from an option's name, type and default."""
    origins = {get_origin(each) for each in types}
    plain = [each for each in types if each is not NoneType]
    if stated.get("file") not in (None, "model"):
        shell_type: type = Path
    else:
        shell_type = plain[0] if plain in ([bool], [int], [float]) else str
    return {
        "flags": ("--" + name.rstrip("_").replace("_", "-"),),
        "repeatable": bool(
            origins & {Sequence, list} or (Mapping in origins and "parse" in stated)
        ),
        "shell_type": shell_type,
        "shell_default": None if isinstance(default, tuple) else default,
        "convert": unique_names if plain == list(get_args(Names)) else None,
        "not_in_toml": "Only Python can give it." if stated.get("python_only") else None,
        "in_folder": "model.*" if stated.get("file") == "model" else None,
    }


def _members(annotation: object, module: str) -> tuple[Any, ...]:
    """The members of a union type. A name imported only for type checkers counts as `Any`."""
    if isinstance(annotation, str):
        scope = ChainMap(vars(sys.modules[module]), vars(builtins), defaultdict(lambda: Any))
        try:
            annotation = eval(annotation, {}, scope)
        except (AttributeError, TypeError):
            annotation = Any
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


@cache
def _declared(cls: Any) -> Mapping[str, Option]:
    """By panel. Within one, a class's own options come before those of its groups."""
    order: dict[str, None] = {}
    for base in cls.__mro__:
        for name in vars(base).get("__annotations__", ()):
            # An option that is declared again keeps the place that its group gives it.
            order.pop(name, None)
            order[name] = None
    options = [cls.__dataclass_fields__[name].metadata["option"] for name in order]
    panels = list(dict.fromkeys(each.panel for each in options))
    options.sort(key=lambda each: (_PANEL_RANKS.get(each.panel, 0), panels.index(each.panel)))
    return {each.name: each for each in options}


def _toml_types(member: Any) -> tuple[type, ...]:
    """The TOML values that can stand for one member of a type. A path or an object is named."""
    if member is NoneType:
        return ()
    if member is object:
        return (str, bool, int, float)
    if member in (bool, int):
        return (member,)
    if member is float:
        return (float, int)
    if get_origin(member) in (Mapping, dict):
        return (dict,)
    return (list,) if get_origin(member) in (Sequence, list) else (str,)


def _json(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _json(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [_json(each) for each in value]
    if isinstance(value, os.PathLike):
        return Path(value).name
    # A NumPy scalar.
    return value.item() if hasattr(value, "item") else value


def _files_named(given: Any, in_folder: str | None) -> Iterator[Path]:
    """The existing files that one option's value names."""
    values = given.values() if isinstance(given, Mapping) else given
    # A corpus may be a list of millions of texts.
    for value in (
        islice(values, _MOST_PATHS) if isinstance(given, Mapping | list | tuple) else [given]
    ):
        if not isinstance(value, str | os.PathLike):
            continue
        # A party's file is given as NAME=FILE.
        for path in {Path(value), Path(os.fspath(value).partition("=")[2] or value)}:
            # Any text gets here, and may be too long for a path.
            with suppress(OSError):
                if path.is_file():
                    yield path
                elif in_folder and path.is_dir() and not _is_built_in(value):
                    yield from filter(Path.is_file, path.glob(in_folder))


def _is_built_in(model: object) -> bool:
    from leakgauge.models.presets import BUILT_IN

    return model in BUILT_IN
