"""Only the builder makes a `Finding` or sets its status. Stored ones come in with their report."""

import ast
import re
from pathlib import Path

import pytest

import leakgauge

SOURCE = Path(leakgauge.__file__).parent
CLASSES = ("Finding", "Judgement")


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def sets_status(changes, variables):
    """Whether `changes`, a dict, a union of dicts or a variable that holds one, has a status."""
    match changes:
        case ast.Dict(keys=keys):
            return any(getattr(key, "value", None) == "status" for key in keys)
        case ast.BinOp(left=left, right=right):
            return sets_status(left, variables) or sets_status(right, variables)
    return name_of(changes) in variables


def breaches(code):
    """The lines that make a finding or a judgement, or copy one with another status.

    A `Limit` has a status too, and the source does not show the type of what is copied. So a copy
    is let off if the code on its line speaks of a limit.
    """
    nodes, lines = list(ast.walk(ast.parse(code))), code.split("\n")
    assigned = (node for node in nodes if isinstance(node, ast.Assign))
    variables = {name_of(each.targets[0]) for each in assigned if sets_status(each.value, ())}
    variables.discard(None)

    def breaks(call):
        called, owner = name_of(call.func), name_of(getattr(call.func, "value", None))
        if called == "model_copy":
            of_limit = re.search(r"\blimits?\b", lines[call.lineno - 1]) and owner != "finding"
            return not of_limit and any(sets_status(k.value, variables) for k in call.keywords)
        if called == "replace":
            return any(each.arg == "status" for each in call.keywords)
        if called == "partial":
            return name_of(call.args[0]) in CLASSES
        return called in CLASSES or owner in CLASSES

    return [node.lineno for node in nodes if isinstance(node, ast.Call) and breaks(node)]


def test_no_other_module_makes_a_finding_or_changes_its_status():
    found = {
        path.relative_to(SOURCE).as_posix(): lines
        for path in SOURCE.rglob("*.py")
        if re.search("Finding|Judgement|status", code := path.read_text(encoding="utf-8"))
        if (lines := breaches(code))
    }
    assert found.pop("report/builder.py")
    assert found == {}


@pytest.mark.parametrize(
    "code",
    [
        "Finding(status='pass')",
        "schema.Finding(**fields)",
        "Finding.model_validate(fields)",
        "partial(Finding, title='')",
        "replace(judgement, status='pass')",
        "found.model_copy(update=changes | {'status': 'pass'})",
        "finding.model_copy(update={'status': 'pass', 'limits': limits})",
        "changes = {'status': 'pass'}; found.model_copy(update=changes)",
    ],
)
def test_each_way_round_the_builder_is_noticed(code):
    assert breaches(code) == [1]
