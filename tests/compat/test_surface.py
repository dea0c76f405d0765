import inspect

import pytest
from compat import surface
from typer.main import get_command

import leakgauge
from leakgauge.cli import app

RENAMED = {"keys add": "add_key", "keys list": "list_keys", "keys revoke": "revoke_key"}


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*path, name))


COMMANDS = dict(leaves(get_command(app)))


def test_nothing_that_was_released_is_gone_or_changed():
    assert sorted(surface.recorded() - surface.current()) == []


def test_what_is_new_is_recorded():
    assert sorted(surface.current() - surface.recorded()) == [], "Run `make surface`."


@pytest.mark.parametrize("path", [path for path in COMMANDS if path != "demo"])
def test_a_command_takes_its_functions_arguments_with_the_same_defaults(path):
    name = RENAMED.get(path) or path.removeprefix("gradients ").replace(" ", "_").replace("-", "_")
    parameters = inspect.signature(getattr(leakgauge, name)).parameters
    flags = {each.name: each for each in COMMANDS[path].params}
    assert set(flags) <= set(parameters)
    for key, flag in flags.items():
        default = parameters[key].default
        if key != "out" and flag.default is not None and default is not inspect.Parameter.empty:
            assert str(flag.default) == str(default), key


@pytest.mark.parametrize("path", COMMANDS)
def test_help_has_an_example_and_explains_every_flag(path):
    command = COMMANDS[path]
    assert f"`leakgauge {path}" in f"{command.help} {command.epilog}"
    assert [each.name for each in command.params if not each.help] == []
