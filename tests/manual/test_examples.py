"""Every example in the manual runs as it is typed, a page at a time and in order.
Every text in the reports that they make must have a key in the catalogue.

Commands that listen on a fixed port, or connect to one, are only parsed here. tests/service,
tests/vertical and tests/models/test_cluster.py run them on free ports.
"""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from manual import files
from manual.keys import texts_without_key
from manual.pages import PAGES, blocks
from typer.main import get_command

import leakgauge
from leakgauge.cli import app
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report

ROOT = get_command(app)
ON_THE_NETWORK = {"serve", "--endpoint", "--scheduler", "vertical-party", "--remote"}
# Defaults that an example leaves alone are made small.
QUICK = {
    "": {"jobs": 1, "references": 4},
    "reconstruct": {"trials": 2, "iterations": 3, "restarts": 1},
    "infer": {"trials": 200, "plots": False},
    "verify-dp": {"canaries": 1000},
    "tradeoff": {"sweep": ["min_samples_leaf=50"]},
    "robustness": {"records": 5, "iterations": 2},
    "federate": {"rounds": 2},
    "text plant": {"per_count": 2, "controls": 2, "format": "###"},
    "text audit": {"samples": 2},
}
SMALL = {
    "forest": "n_estimators=10",
    "boosting": "max_iter=5",
    "mlp": "epochs=2",
    "cnn": "epochs=1",
}


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    files.write_all(folder)
    return folder


@pytest.fixture
def reports(monkeypatch):
    """Every report that is made during a test, saved or not."""
    made, construct = [], Report.__init__

    def construct_and_keep(report, *args, **keywords):
        construct(report, *args, **keywords)
        made.append(report)

    monkeypatch.setattr(Report, "__init__", construct_and_keep)
    return made


def commands(code):
    for line in code.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\$\()leakgauge ([^)]*)", line):
            yield shlex.split(found[1], comments=True)


def run(words):
    command, path = ROOT, []
    while hasattr(command, "commands"):
        path.append(words[len(path)])
        command = command.commands[path[-1]]
    quick = QUICK[""] | QUICK.get(" ".join(path), QUICK.get(path[-1], {}))
    if path[0] in ("audit", "train", "tradeoff", "verify-dp", "robustness", "poisoning"):
        quick["param"] = [SMALL[word] for word in words if word in SMALL]
        if "boosting" in words and ("--epsilon" in words or path[0] == "verify-dp"):
            quick["param"] = ["trees=10"]
    if ON_THE_NETWORK & set(words):
        command.make_context("leakgauge", words[len(path) :])
    else:
        code = command.main(words[len(path) :], standalone_mode=False, default_map=quick)
        assert code in (None, 0, 1, 3), words


def read_toml(code):
    content = tomllib.loads(code)
    if "data" in content:
        Path("example.toml").write_text(code)
        assert leakgauge.check("example.toml", jobs=1).verdict
    elif named := re.match(r"# (\S+\.toml)", code):
        Path(named[1]).write_text(code)
    else:
        Policy.load(content)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_examples_of(page, prepared, reports, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    names = {"leakgauge": leakgauge, **files.variables()}
    for language, code in blocks(page):
        assert language in ("sh", "python", "toml", "json", "text"), code
        if language == "sh":
            for words in commands(code):
                run(words)
        elif language == "python":
            exec(code, names)
        elif language == "toml":
            read_toml(code)
        elif language == "json":
            json.loads(code)
    finished = [each for each in map(Report.to_dict, reports) if "command" in each["provenance"]]
    assert {found for report in finished for found in texts_without_key(report)} == set()
