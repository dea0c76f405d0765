"""`@command`: make a public function and a shell command from an options class and a body."""

import inspect
import re
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, cast

import leakgauge
from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import OutputOptions
from leakgauge.commands.options import Option, Options
from leakgauge.commands.spelling import Spelling, respell, respelling_errors

P = ParamSpec("P")
OptionsT = TypeVar("OptionsT", bound=Options)
ResultT = TypeVar("ResultT")
Panel: TypeAlias = Literal[
    "Start",
    "Measure leakage",
    "Reduce it",
    "Train across organisations",
    "Test integrity",
    "Give access to a model",
]

_SECTION = re.compile(r"^(?=(?:Returns|Raises):$)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Command:
    """A command as the shell, the package and `check` see it. `command` explains the fields."""

    name: str
    options: type[Options]
    body: Callable[[Any, RunContext], Any]
    panel: Panel | None
    summary: str
    examples: Sequence[str]
    writes: Callable[[Any], Collection[str]] | None
    show: Callable[[Any, Any], str | None] | None
    section: str | None

    def run(self, options: Options) -> Any:
        """Run the command. Its errors name options by their flags."""
        run = RunContext(self.name, options)
        # The folder is claimed first, so that no earlier report outlives a wrong option.
        with run.running(self.writes(options) if self.writes else ()):
            options.validate()
            result = self.body(options, run)
            if not isinstance(options, OutputOptions):
                return result
            from leakgauge.report.result import Report

            return run.save(result) if isinstance(result, Report) else result

    def call(self, arguments: Mapping[str, Any], *, spelling: Spelling = "shell") -> Any:
        """Run the command with these keywords. Its errors name options as `spelling` does."""
        with respelling_errors(self.options, spelling):
            return self.run(self.options(**arguments))


def command(
    name: str,
    options: Callable[P, OptionsT],
    *,
    panel: Panel | None = None,
    summary: str | None = None,
    examples: Sequence[str] = (),
    writes: Callable[[OptionsT], Collection[str]] | None = None,
    show: Callable[[OptionsT, Any], str | None] | None = None,
    section: str | None = None,
) -> Callable[[Callable[[OptionsT, RunContext], ResultT]], Callable[P, ResultT]]:
    """Turn `body(options, run)` into a function that takes the options as its arguments.

    With `OutputOptions`, the folder `out` is held while the body runs, and a report that the body
    returns is saved there. `report.output_folder` says what may be replaced.

    Args:
        name: The command as it is typed in a shell, such as "text audit".
        options: Its subclass of `Options`.
        panel: Its heading in `leakgauge --help`. Without one, it is no shell command.
        summary: The text of its `--help`, where that is not the docstring's.
        examples: Whole shell commands, for its `--help`.
        writes: Gives glob patterns for the files that it may write in `out`, besides the report.
        show: From the options and the result, the text that a shell prints. A report needs none.
        section: Its name in leakgauge.toml, if `check` can run it.
    """
    options_class = cast(type[Options], options)

    def decorate(body: Callable[[OptionsT, RunContext], ResultT]) -> Callable[P, ResultT]:
        description, *sections = _SECTION.split(inspect.getdoc(body) or "")
        definition = Command(
            name=name,
            options=options_class,
            body=body,
            panel=panel,
            summary=summary or description.strip(),
            examples=examples,
            writes=writes,
            show=show,
            section=section,
        )
        signature = _signature(options_class, body)

        def function(*args: P.args, **kwargs: P.kwargs) -> ResultT:
            try:
                arguments = signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise TypeError(f"{body.__name__}() {error}") from None
            return cast(ResultT, definition.call(arguments, spelling="python"))

        function.__module__ = body.__module__
        function.__name__, function.__qualname__ = body.__name__, body.__qualname__
        parts = [description, _args_section(options_class, signature), *sections]
        function.__doc__ = "\n\n".join(part.strip() for part in parts)
        vars(function).update(__signature__=signature, command=definition)
        return function

    return decorate


def command_of(function: Callable[..., Any]) -> Command:
    """The command behind a function that `command` made."""
    return cast(Command, vars(function)["command"])


def registered_commands() -> list[Command]:
    """The commands that `registry` lists, in its order."""
    return [command_of(getattr(leakgauge, name)) for name in leakgauge._homes() if name.islower()]


def _signature(options: type[Options], body: Callable[..., Any]) -> inspect.Signature:
    declared = options.declared()
    by_position = [declared[name] for name in vars(options)["__match_args__"]]
    by_keyword = [each for each in declared.values() if not each.positional]
    return inspect.Signature(
        [_parameter(each) for each in (*by_position, *by_keyword)],
        return_annotation=body.__annotations__.get("return", inspect.Signature.empty),
    )


def _parameter(option: Option) -> inspect.Parameter:
    kinds = inspect.Parameter
    return inspect.Parameter(
        option.name,
        kinds.POSITIONAL_OR_KEYWORD if option.positional else kinds.KEYWORD_ONLY,
        default=kinds.empty if option.is_required else option.default,
        annotation=option.annotation,
    )


def _args_section(options: type[Options], signature: inspect.Signature) -> str:
    """The docstring's account of each argument."""
    lines = ["Args:"]
    for option in map(options.declared().__getitem__, signature.parameters):
        text = f"{option.name}: {option.doc or respell(option.help, options, 'python')}"
        lines.append(textwrap.fill(text, 96, initial_indent=" " * 4, subsequent_indent=" " * 8))
    return "\n".join(lines)
