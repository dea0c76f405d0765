"""What every command does with its arguments before it runs."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from leakgauge.cli.options import parse_params
from leakgauge.errors import InputError


class StrictCommand(TyperCommand):
    """A command that refuses a repeated flag, and first moves its earlier report aside.

    The public functions move it too, but only after seconds of imports, and not after a mistake
    in the arguments.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)
        try:
            counts = Counter(self.make_parser(ctx).parse_args(list(typed))[2])
            for flag, count in counts.items():
                if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                    raise InputError(f"{flag.opts[0]} takes one value, and is given {count} times.")
            rest = super().parse_args(ctx, args)
            parse_params(ctx.params.get("param"))
        except typer.Exit:
            raise
        except Exception:
            if typed:
                _set_report_aside(ctx, self._out_despite_mistakes(ctx, typed))
            raise
        return rest

    def invoke(self, ctx: Any) -> Any:
        _set_report_aside(ctx, ctx.params.get("out"))
        return super().invoke(ctx)

    def _out_despite_mistakes(self, ctx: Any, args: list[str]) -> object:
        ctx.ignore_unknown_options = ctx.resilient_parsing = True
        default = next((flag.default for flag in self.params if flag.name == "out"), None)
        return self.make_parser(ctx).parse_args(args)[0].get("out", default)


def _set_report_aside(ctx: Any, out: object) -> None:
    # Unlike Path.is_file, this does not raise for a folder that cannot be read.
    if isinstance(out, str | Path) and os.path.isfile(Path(out, "report.json")):  # noqa: PTH113
        from leakgauge.report.output_folder import set_report_aside

        set_report_aside(Path(out), " ".join(_words(ctx)))


def _words(ctx: Any) -> list[str]:
    """The command as it was typed, without the program's name."""
    return [*_words(ctx.parent), ctx.info_name] if ctx.parent else []
