"""The source and the English catalogue agree, on every branch, whether a test runs it or not."""

import ast
import re
from functools import cache
from pathlib import Path
from string import Formatter

from jinja2 import Environment, nodes

from leakgauge import messages
from leakgauge.messages import ENGLISH
from leakgauge.messages.catalogue import placeholders

SOURCE = Path(messages.__file__).parents[1]


def literal_keys(node, tables):
    """The keys that an expression can give: literals, `a if c else b`, or `TABLE[x]`."""
    match node:
        case ast.Constant(value=str(key)):
            return [key]
        case ast.IfExp(body=first, orelse=second):
            return literal_keys(first, tables) + literal_keys(second, tables)
        case ast.Subscript(value=ast.Name(id=name)) if name in tables:
            return [key for each in tables[name].values for key in literal_keys(each, tables)]
    return [None]


def template_calls():
    """As `calls`, for each `message(...)` in the report's HTML templates."""
    for path in sorted(SOURCE.glob("report/templates/*.html")):
        for call in Environment().parse(path.read_text(encoding="utf-8")).find_all(nodes.Call):
            if isinstance(call.node, nodes.Name) and call.node.name == "message":
                first, names = call.args[0], {keyword.key for keyword in call.kwargs}
                keys = [first.expr1, first.expr2] if isinstance(first, nodes.CondExpr) else [first]
                for key in keys:
                    yield f"{path.name}:{call.lineno}", getattr(key, "value", None), names


@cache
def calls():
    """The place, the key and the names of the values of each `Message(...)` in the source."""
    found = list(template_calls())
    for path in sorted(SOURCE.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        # The page only passes on its templates' keys.
        if "Message(" not in text or path == SOURCE / "report" / "page.py":
            continue
        tree = ast.parse(text)
        imported = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
        # Flower has a class of the same name.
        if not any((node.module or "").startswith("leakgauge.messages") for node in imported):
            continue
        tables = {}
        for node in tree.body:
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict())
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.Dict())
                ):
                    tables[name] = node.value
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Name(id="Message"), args=[first, *_]):
                    place = f"{path.relative_to(SOURCE)}:{node.lineno}"
                    names = {keyword.arg for keyword in node.keywords}
                    found += [(place, key, names) for key in literal_keys(first, tables)]
    return found


def forms(key):
    entry = ENGLISH.entry(key)
    return [entry] if isinstance(entry, str) else list(entry.values())


def value_names(key):
    """The names that each form of an entry needs."""
    plural = {"count"} if len(forms(key)) > 1 else set()
    return [{name for name, _ in placeholders(form)} | plural for form in forms(key)]


def test_every_key_is_a_literal_and_is_in_the_catalogue():
    known = set(ENGLISH)
    assert [f"{place} {key}" for place, key, _ in calls() if key not in known] == []


def test_every_call_gives_exactly_the_values_that_its_template_names():
    known = set(ENGLISH)
    wrong = [
        f"{place} {key} needs {sorted(needed)}"
        for place, key, given in calls()
        if key in known
        for needed in value_names(key)
        if needed != given
    ]
    assert wrong == []


def test_no_entry_is_unused():
    assert sorted(set(ENGLISH) - {key for _, key, _ in calls()}) == []


def test_a_placeholder_is_a_name_with_a_fixed_format():
    wrong = [
        key
        for key in ENGLISH
        for form in forms(key)
        for _, name, spec, conversion in Formatter().parse(form)
        if name is not None and (not name.isidentifier() or conversion or "{" in spec)
    ]
    assert wrong == []


def test_a_threat_models_english_headings_are_its_field_names():
    """They are the members' names in report.json, which programs look up."""
    for name in ("attacker", "sees", "knows", "wants", "unit", "adjacency"):
        assert ENGLISH.entry(f"report_text.threat.{name}") == name
    headings = [key for key in ENGLISH if re.search(r"\.threat[._]key\.", key)]
    assert headings
    for key in headings:
        assert ENGLISH.entry(key) == key.rpartition(".")[2].replace("_", " ")
