"""One declaration of an option gives its keyword, flag, help, checks and spelling in errors."""

import inspect
import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from leakgauge import InputError
from leakgauge.cli import shell_function
from leakgauge.commands.groups import TRAIN, DataOptions, ParamOptions, SeedOptions, TrustOptions
from leakgauge.commands.kernel import command, command_of
from leakgauge.commands.options import (
    Location,
    Names,
    Options,
    option,
    positional,
    required,
    same_as,
)
from leakgauge.commands.spelling import respell


class ToyOptions(ParamOptions, SeedOptions, TrustOptions):
    table: Location = positional("The records.", kw_only=False, like=TRAIN, recorded="source")
    label: str = required(like=DataOptions)
    check: Names = option((), "What to run.", choices=("membership", "attribute"), recorded=True)
    rounds: int = option(3, "How many, unless --plots is set.", within=(1, 9), recorded=True)
    share: float = option(0.5, "How much.")
    release: str | None = option(None, "What outsiders get: model (the file) or predictions.")
    plots: bool = option(True, "Draw them.")
    from_: Location | None = option(None, "A file.", file="input", shell_default="usual.csv")
    out: Location | None = option(None, "A file to write.", file="output")
    hook: object = option(None, "A function.", python_only=True)
    seed: int = same_as(SeedOptions, default=7)


@command(
    "toy",
    ToyOptions,
    panel="Start",
    examples=["leakgauge toy t.csv --label y"],
    show=lambda options, _: f"{options.param} {options.check} {options.from_} {options.plots}",
)
def toy(options, run) -> ToyOptions:
    """Return the options.

    Raises:
        InputError: One is wrong.
    """
    return options


def shell(*words):
    app = typer.Typer()
    app.command()(shell_function(command_of(toy)))
    return CliRunner().invoke(app, words, catch_exceptions=False)


def test_the_function_shows_every_keyword():
    parameters = inspect.signature(toy).parameters
    assert set(parameters) == set(ToyOptions.declared())
    assert [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY] == ["table"]
    assert [name for name, p in parameters.items() if p.default is p.empty] == ["table", "label"]
    assert (toy.__name__, parameters["seed"].default) == ("toy", 7)
    assert "\n    rounds: How many, unless plots=True is set.\n" in toy.__doc__
    assert toy.__doc__.index("Args:") < toy.__doc__.index("Raises:")
    with pytest.raises(TypeError, match=r"toy\(\) got an unexpected keyword argument 'round'"):
        toy("t.csv", label="y", round=2)


def test_the_shell_takes_the_same_options():
    flags = "--check attribute --check membership --param depth=3 --no-plots"
    shown = shell("t.csv", "--label", "y", *flags.split()).output
    assert shown == "{'depth': 3} ('attribute', 'membership') usual.csv False\n"
    assert shell("t.csv").exit_code == 2
    help = shell("--help").output
    assert all(text in help for text in ("--from", "Repeatable.", "leakgauge toy t.csv"))
    assert not any(text in help for text in ("Raises", "--hook"))


def test_options_are_normalised_frozen_and_never_shown():
    options = toy("t.csv", label="secret", check="attribute", trust_type=None)
    assert (options.check, options.trust_type, options.from_) == (("attribute",), (), None)
    assert "secret" not in repr(options)
    with pytest.raises(FrozenInstanceError):
        options.rounds = 1


def test_provenance_is_json_and_names_no_folder():
    options = toy(Path("home/t.csv"), label="y", check=["attribute"] * 2, rounds=np.int64(2))
    assert repr(options.provenance()) == "{'source': 't.csv', 'check': ['attribute'], 'rounds': 2}"


def test_input_files_leave_out_what_is_written(tmp_path):
    for name in ("t.csv", "out.csv"):
        (tmp_path / name).touch()
    options = toy(tmp_path / "t.csv", label="y", from_="missing.csv", out=tmp_path / "out.csv")
    assert options.input_files() == [tmp_path / "t.csv"]


@pytest.mark.parametrize("wrong", [{"rounds": 0}, {"check": ["membership", "x"]}, {"seed": None}])
def test_an_error_names_the_option_as_the_caller_spelt_it(wrong):
    (name,), arguments = wrong, {"table": "t.csv", "label": "y", **wrong}
    with pytest.raises(InputError, match=f"^{name}= "):
        toy(**arguments)
    with pytest.raises(InputError, match=f"^--{name} "):
        command_of(toy).call(arguments)
    with pytest.raises(InputError, match=f"^{name} "):
        command_of(toy).call(arguments, spelling="toml")


@pytest.mark.parametrize(
    ("message", "python", "toml"),
    [
        ("Give --label.", "Give label=.", "Give label."),
        ("Use --check attribute.", 'Use check="attribute".', 'Use check = "attribute".'),
        ("--release model or --rounds 4", 'release="model" or rounds=4', None),
        ("--release is for --from FILE", "release= is for from_=FILE", None),
        ("Try --param depth=8.", 'Try param={"depth": 8}.', "Try param = { depth = 8 }."),
        ("Pass --no-plots now", "Pass plots=False now", "Pass plots = false now"),
        ("Pass --trust-pickle.", "Pass trust_pickle=True.", "Pass --trust-pickle."),
        ("The model's --label 'a b' isn't", "The model's label='a b' isn't", None),
        ("It is over --share's limit", "It is over share's limit", None),
        ("--plots --label, --rounds", "plots=True label=, rounds=", None),
    ],
)
def test_flags_are_respelt_with_their_values(message, python, toml):
    assert respell(message, ToyOptions, "python") == python
    assert toml is None or respell(message, ToyOptions, "toml") == toml


@pytest.mark.parametrize(
    "message",
    [
        "There is no column '--label'.",
        "There is no file a--label.csv, --label.csv or data/--label.",
        "Run `leakgauge toy t.csv --label y`.",
        "Its audit needs --references and --label-column.",
    ],
)
def test_users_text_shell_commands_and_foreign_flags_stay(message):
    assert respell(message, ToyOptions, "python") == message


@pytest.mark.parametrize(
    ("name", "right", "wrong", "wanted"),
    [
        ("plots", False, "no", "true or false"),
        ("rounds", 2, True, "a whole number"),
        ("share", 1, "1", "a number"),
        ("check", ["a"], [1], "text in quotes"),
        ("from_", "a.csv", 5, "text in quotes"),
        ("param", {"a": 1}, ["a=1"], "a table"),
    ],
)
def test_a_toml_value_must_have_the_options_type(name, right, wrong, wanted):
    declared = ToyOptions.declared()[name]
    declared.check_toml_type(right)
    with pytest.raises(InputError, match=f"{name} must be {wanted}"):
        declared.check_toml_type(wrong)


def test_a_field_must_be_declared_as_an_option():
    with pytest.raises(TypeError, match=r"Plain\.size"):

        class Plain(Options):
            size: int = 3


def test_declaring_every_command_imports_nothing_heavy():
    code = "import sys, leakgauge.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpy", "pandas", "pydantic", "sklearn", "torch"} & set(loaded.stdout.split())
