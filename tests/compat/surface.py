"""What programs may rely on, a promise a line. Run this file to add new ones to surface.txt."""

import inspect
import json
from pathlib import Path

from typer.main import get_command

import leakgauge
from leakgauge.cli import app
from leakgauge.commands.check.kinds import KINDS
from leakgauge.models import wire
from leakgauge.report.metrics import METRICS
from leakgauge.report.schema import ReportData

FILE = Path(__file__).with_name("surface.txt")


def signature(name, function):
    """A further required argument changes the first line, and so shows as a break."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    required = sorted(p.name for p in parameters if p.default is p.empty)
    yield f"python {name}({', '.join(required)})"
    for at, each in enumerate(parameters):
        place = "" if each.kind is each.KEYWORD_ONLY else f" at {at}"
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"python {name}: {each.name}{place}{default}"


def python():
    for name in leakgauge.__all__:
        thing = getattr(leakgauge, name)
        if not inspect.isclass(thing):
            yield from signature(name, thing)
            continue
        yield f"python class {name}({thing.__base__.__name__})"
        for member, value in vars(thing).items():
            if inspect.isfunction(value) and not member.startswith("_"):
                yield from signature(f"{name}.{member}", value)
            elif isinstance(value, property):
                yield f"python {name}.{member}"


def commands(command, path):
    required = sorted(each.opts[0] for each in command.params if each.required)
    yield f"command {path}({', '.join(required)})"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        form = "switch" if getattr(each, "is_flag", False) else "value"
        form += "s" if each.multiple or each.nargs != 1 else ""
        default = "" if each.default is None else f" = {each.default}"
        names = [*each.opts, *each.secondary_opts]
        for name in [f"argument {arguments.index(each)}"] if each in arguments else names:
            yield f"command {path}: {name} {form}{default}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def schema():
    whole = ReportData.model_json_schema()
    for name, shape in {"ReportData": whole, **whole["$defs"]}.items():
        yield f"report {name}({', '.join(shape.get('required', []))})"
        for field, about in shape.get("properties", {}).items():
            kept = {k: v for k, v in about.items() if k not in ("title", "description", "enum")}
            yield f"report {name}: {field} {json.dumps(kept, sort_keys=True)}"
            yield from (f"report {name}: {field} is {each}" for each in about.get("enum", []))


def current():
    return {
        *python(),
        *commands(get_command(app), "leakgauge"),
        *schema(),
        *(f"route {path}" for path in (wire.PREDICT, wire.DESCRIBE, wire.LEASE)),
        *(f"metric {finding}.{name}" for finding, names in METRICS.items() for name in names),
        *(f"section [{kind.name}]: {key}" for kind in KINDS for key in kind.options),
    }


def recorded():
    return set(FILE.read_text(encoding="utf-8").splitlines())


if __name__ == "__main__":
    FILE.touch()
    FILE.write_text("\n".join(sorted(recorded() | current())) + "\n", encoding="utf-8")
