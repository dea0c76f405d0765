"""The names that the manual shows, and that programs may therefore rely on.

surface.txt has a line for each command, function, class, section or finding. In it, `--flag=` takes
a value, `--flag=*` can be repeated, `name@0` can be passed by position, and `!name` is required.
Run this file before a release to add what the manual now shows. It never removes a name.
"""

import inspect
import re
import sys
from pathlib import Path

from typer.main import get_command

import leakgauge
from leakgauge.cli import app
from leakgauge.commands.check.kinds import KINDS
from leakgauge.models import wire
from leakgauge.report.metrics import METRICS
from leakgauge.report.schema import ReportData

FILE = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
CODES = "codes of warnings and refusals"

_RENAMED = {"keys add": "add_key", "keys list": "list_keys", "keys revoke": "revoke_key"}
# The first is generated and lists every option; the second is for contributors.
_NOT_THE_MANUAL = ("options.md", "architecture.md")
_ABOUT_EVERY_COMMAND = ("api.md", "input.md", "models.md", "report.md")


def _leaves(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from _leaves(inner, (*path, name))


COMMANDS = dict(_leaves(get_command(app)))


def function_name(path):
    """Return the name of the Python function behind a command."""
    return _RENAMED.get(path) or re.sub("[ -]", "_", path.removeprefix("gradients "))


def _flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        many = "*" if each.multiple or each.nargs != 1 else ""
        if each in arguments:
            yield f"{many}@{arguments.index(each)}"
        else:
            form = "" if each.is_flag else f"={many}"
            # A flag that may repeat still takes one value.
            forms = {form, form.removesuffix("*")}
            yield from (name + f for name in (*each.opts, *each.secondary_opts) for f in forms)
        if each.required:
            yield f"!@{arguments.index(each)}" if each in arguments else f"!{each.opts[0]}"


def _keywords(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for at, each in enumerate(parameters):
        yield each.name
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{each.name}@{at}"
        if each.default is each.empty:
            yield f"!{each.name}"


def _python():
    for name in leakgauge.__all__:
        thing = getattr(leakgauge, name)
        if not inspect.isclass(thing):
            yield f"function {name}", _keywords(thing)
            continue
        members = {m for m in (*vars(thing), *inspect.get_annotations(thing)) if m[0] != "_"}
        yield f"class {name}({thing.__base__.__name__})", members
        for member in members:
            if inspect.isfunction(method := vars(thing).get(member)):
                yield f"function {name}.{member}", _keywords(method)


def _report_fields():
    whole = ReportData.model_json_schema()
    for name, shape in {"ReportData": whole, **whole["$defs"]}.items():
        fields = shape.get("properties", {})
        choices = (f"{key}={each}" for key in fields for each in fields[key].get("enum", []))
        yield f"report {name}", {*fields, *choices, *(f"!{k}" for k in shape.get("required", []))}


def _in_source(pattern):
    files = Path(leakgauge.__file__).parent.rglob("*.py")
    return {word for f in files for word in re.findall(pattern, f.read_text(encoding="utf-8"))}


def current():
    """Return all the names that exist, documented or not, by their line in surface.txt."""
    lines = (
        *_python(),
        *((f"command {path}", _flags(command)) for path, command in COMMANDS.items()),
        *((f"section [{kind.name}]", kind.options) for kind in KINDS),
        *((f"finding {finding}", metrics) for finding, metrics in METRICS.items()),
        *_report_fields(),
        ("routes", (wire.PREDICT, wire.DESCRIBE, wire.LEASE)),
        # No one list declares the codes, so a code exists as long as the source has its string.
        (CODES, _in_source(r'"(\w+)"')),
    )
    return {owner: set(names) for owner, names in lines}


def _words(texts):
    """Return the words in code spans and code blocks, with `--a-b` also as `a_b`."""
    code = " ".join(span for text in texts for span in re.findall(r"(?s)```.*?```|`[^`]+`", text))
    words = set(re.findall(r"--[a-z][a-z-]*|\w+(?:\.\d+)?", code))
    return words | {word[2:].replace("-", "_") for word in words if word.startswith("--")}


def _codes(text):
    """Return the codes in a page's tables of warnings, and in its table of HTTP statuses."""
    for table in re.findall(r"^\| (?:Code|Warning) \|.*\n((?:\|.*\n)+)", text, re.M):
        yield from re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", table, re.M)))
    yield from re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| [45]\d\d.*?\|(.*?)\|", text, re.M)))


def documented(root=ROOT):
    """Return the part of `current` that the manual under `root` shows."""
    files = [root / "README.md", *(root / "docs").glob("*.md"), root / "docs/report.schema.json"]
    pages = {f.name: f.read_text(encoding="utf-8") for f in files if f.name not in _NOT_THE_MANUAL}
    schema = set(re.findall(r"\w+", pages.pop("report.schema.json")))
    for example in (root / "examples").glob("*.py"):
        pages[example.name] = f"```{example.read_text(encoding='utf-8')}```"
    anywhere = _words(pages.values())
    shown = {}
    for path, command in COMMANDS.items():
        function = function_name(path)
        named = re.compile(rf"(leakgauge |make |`){path}\b(?![-_])|leakgauge\.{function}\b")
        if not any(map(named.search, pages.values())):
            continue
        words = _words(t for n, t in pages.items() if n in _ABOUT_EVERY_COMMAND or named.search(t))
        # A flag that the manual shows is also a keyword, and a key of leakgauge.toml.
        words |= {
            each.name for each in command.params if words & {*each.opts, *each.secondary_opts}
        }
        shown[f"command {path}"] = shown[f"function {function}"] = words
    for kind in KINDS:
        if own := [text for text in pages.values() if f"[{kind.name}]" in text]:
            flags = shown.get(f"command {kind.command.name}", set())
            shown[f"section [{kind.name}]"] = flags | _words(own)
    found = {}
    for owner, names in current().items():
        kind, _, name = owner.partition(" ")
        if owner == CODES:
            words = {code for text in pages.values() for code in _codes(text)}
            words |= anywhere & _in_source(r'code="(\w+)"')
        elif owner == "routes":
            words = {route for route in names if any(route in text for text in pages.values())}
        elif owner in shown:
            words = shown[owner]
        elif kind == "report" and name in schema:
            words = schema
        elif kind in ("function", "class", "finding") and re.split(r"[.(]", name)[0] in anywhere:
            words = anywhere
        else:
            continue
        found[owner] = {n for n in names if n[0] == "!" or "@" in n or n.split("=")[0] in words}
    return found


def broken(promised, existing):
    """Return each promised name that is gone, and each argument that has become required."""
    faults = []
    for owner, names in promised.items():
        if owner not in existing:
            faults.append(f"{owner} is gone")
            continue
        faults += [f"{owner}: {n} is gone" for n in names - existing[owner] if n[0] != "!"]
        faults += [f"{owner}: {n[1:]} is required" for n in existing[owner] - names if n[0] == "!"]
    return sorted(faults)


def recorded():
    lines = (line.partition(":") for line in FILE.read_text(encoding="utf-8").splitlines())
    return {owner: set(names.split()) for owner, _, names in lines}


def record(root):
    promised = recorded()
    for owner, names in documented(root).items():
        # An argument that has become required is a break, which recording must not hide.
        new = {name for name in names if name[0] != "!" or owner not in promised}
        promised[owner] = promised.get(owner, set()) | new
    lines = (" ".join([f"{owner}:", *sorted(names)]) for owner, names in sorted(promised.items()))
    FILE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]) if sys.argv[1:] else ROOT)
