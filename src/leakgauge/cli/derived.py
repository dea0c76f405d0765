"""The shell form of a command, derived from its options."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from leakgauge.cli.output import EXIT_CODES, show
from leakgauge.commands.groups import OutputOptions
from leakgauge.commands.kernel import Command
from leakgauge.commands.options import REQUIRED, Option


def shell_function(command: Command) -> Callable[..., None]:
    """A function whose signature and docstring tell typer the command's flags and help."""
    declared = command.options.declared()

    def function(**typed: Any) -> None:
        options = command.options(
            **{
                name: parse(value) if (parse := declared[name].parse) else value
                for name, value in typed.items()
                if value is not None
            }
        )
        result = command.run(options)
        if command.show:
            if text := command.show(options, result):
                typer.echo(text)
        elif result is not None and isinstance(options, OutputOptions):
            show(result, None if options.out is None else Path(options.out))
            raise typer.Exit(EXIT_CODES[result.verdict])

    parameters = [_parameter(each) for each in declared.values() if not each.python_only]
    function.__doc__ = "\n\n".join([command.summary, *(f"`{line}`" for line in command.examples)])
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return function


def _parameter(option: Option) -> inspect.Parameter:
    kind: Any = option.shell_type
    default = option.shell_default
    if option.argument:
        info = typer.Argument(help=option.help)
    else:
        flags = list(option.flags)
        if option.is_switch and default is not False:
            flags = [f"{option.flag}/--no-{option.flag[2:]}"]
        text = f"{option.help} Repeatable." if option.repeatable else option.help
        info = typer.Option(*flags, help=text, metavar=option.metavar, rich_help_panel=option.panel)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if default is REQUIRED else default,
        annotation=Annotated[list[kind] if option.repeatable else kind, info],
    )
