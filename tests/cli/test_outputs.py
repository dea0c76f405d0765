"""What a run may replace, its lock, and what it leaves after a failure."""

import errno
import inspect
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from samples import people
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge import InputError, cli
from leakgauge.errors import lack_of_memory
from leakgauge.report import output_folder
from leakgauge.report.reading import read_report

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "compat" / "samples" / "1"
X = np.random.default_rng(0).normal(size=(300, 3))
DATA = (X, (X[:, 0] > 0).astype(int))
EPSILON = ["epsilon", "--batch-size", "100", "--records", "100", "--steps", "1", "--noise", "9"]


def train(out, **options):
    return leakgauge.train("logistic", DATA, out=out, quiet=True, jobs=1, **options)


def scan(out=None, table=None, **options):
    table = people(60) if table is None else table
    return leakgauge.scan(table, out=out, quiet=True, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def shell(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["leakgauge", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(cli.app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


@pytest.mark.parametrize("name", ["model.skops", "report.json", "report.html"])
def test_a_users_file_is_kept_and_the_refusal_comes_before_the_work(tmp_path, name):
    (tmp_path / name).write_bytes(b"the only copy")
    with pytest.raises(InputError, match="overwrite=True"):
        leakgauge.train("logistic", tmp_path / "never read.csv", out=tmp_path)
    assert contents(tmp_path) == {name: b"the only copy"}
    train(tmp_path, overwrite=True)
    assert sorted(contents(tmp_path)) == ["model.skops", "report.html", "report.json"]


def test_a_command_replaces_its_own_files_until_the_user_changes_them(tmp_path):
    train(tmp_path)
    first = contents(tmp_path)
    train(tmp_path, param={"C": 0.01})
    assert contents(tmp_path).keys() == first.keys()
    assert contents(tmp_path)["model.skops"] != first["model.skops"]
    assert stat.S_IMODE((tmp_path / "model.skops").stat().st_mode) == 0o600
    (tmp_path / "model.skops").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"model\.skops"):
        train(tmp_path)


def test_another_commands_report_is_kept_by_a_run_and_by_save(tmp_path):
    train(tmp_path)
    before = contents(tmp_path)
    for attempt in (lambda: scan(tmp_path), lambda: scan().save(tmp_path)):
        with pytest.raises(InputError, match="report of `train`"):
            attempt()
        assert contents(tmp_path) == before
    scan().save(tmp_path, overwrite=True)
    assert contents(tmp_path)["model.skops"] == before["model.skops"]
    assert "fields" in read_report(tmp_path / "report.json").findings


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        *[("plain", "train"), ("private", "train"), ("federated", "federate"), ("check", "check")],
        *[("hardened", "robustness"), ("transferred", "transfer"), ("vertical", "vertical")],
    ],
)
def test_the_releases_folders_are_recognised(folder, command):
    assert output_folder.command_of(read_report(RELEASED / folder / "report.json")) == command


def test_the_releases_plain_model_is_replaced_and_its_private_one_kept(tmp_path):
    train(shutil.copytree(RELEASED / "plain", tmp_path / "plain"))
    private = shutil.copytree(RELEASED / "private", tmp_path / "private")
    for options in ({}, {"epsilon": 1}):
        with pytest.raises(InputError, match="private model"):
            leakgauge.train("mlp", DATA, out=private, **options)
    assert contents(private) == contents(RELEASED / "private")


def test_overwrite_never_replaces_an_input(tmp_path):
    table = tmp_path / "records.csv"
    people(60).to_csv(table, index=False)
    (link := tmp_path / "link.csv").hardlink_to(table)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="which this run reads"):
        leakgauge.audit("logistic", link, include_records=True, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    train(tmp_path)
    with pytest.raises(InputError, match="which this run reads"):
        leakgauge.tradeoff(tmp_path, DATA, DATA, out=tmp_path, overwrite=True)
    with pytest.raises(InputError, match="which this run reads"):
        leakgauge.compare(tmp_path, tmp_path, out=tmp_path, overwrite=True)


def test_scan_replaces_only_its_own_unchanged_copy(tmp_path):
    (copy := tmp_path / "test.csv").write_text("the holdout")
    with pytest.raises(InputError, match="write=, or pass overwrite=True"):
        scan(write=copy)
    assert contents(tmp_path) == {"test.csv": b"the holdout"}
    scan(write=copy, overwrite=True)
    scan(table=people(80), write=copy)
    assert len(copy.read_text().splitlines()) > 62
    copy.write_text("edited")
    with pytest.raises(InputError, match="overwrite=True"):
        scan(write=copy)


def test_a_failed_run_leaves_the_old_report_under_another_name_only(tmp_path):
    train(tmp_path)
    before = contents(tmp_path)
    for _ in range(2):
        with pytest.raises(InputError, match="seed="):
            train(tmp_path, seed=-1)
        assert contents(tmp_path) == {
            output_folder.PREVIOUS.get(n, n): c for n, c in before.items()
        }
    train(tmp_path)
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("mistake", [["--no-such-flag"], ["--k", "many"], ["--k", "2", "--k", "3"]])
def test_a_mistyped_command_leaves_no_verdict(tmp_path, monkeypatch, mistake):
    scan(tmp_path)
    assert shell(monkeypatch, "audit", "d.csv", *mistake, "--out", tmp_path) == 2
    assert shell(monkeypatch, "scan", "--out", tmp_path, "--help") == 0
    assert "report.json" in contents(tmp_path)
    assert shell(monkeypatch, "scan", "d.csv", *mistake, "--out", tmp_path) == 2
    assert contents(tmp_path).keys() == set(output_folder.PREVIOUS.values())


def test_a_run_that_dies_in_its_imports_leaves_no_verdict(tmp_path):
    scan(tmp_path)
    code = "import sys; sys.modules['pandas'] = None; from leakgauge.cli import main; main()"
    command = [sys.executable, "-c", code, "scan", "d.csv", "--out", tmp_path]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 4
    assert contents(tmp_path).keys() == set(output_folder.PREVIOUS.values())


@pytest.mark.parametrize("model", [["logistic"], ["logistic", "--references", "0"]])
def test_lack_of_memory_exits_2_with_a_remedy(tmp_path, monkeypatch, capsys, model):
    fit, spared = LogisticRegression.fit, iter(range("0" not in model))

    def greedy(self, *data):
        return np.empty(2**58) if next(spared, None) is None else fit(self, *data)

    monkeypatch.setattr(LogisticRegression, "fit", greedy)
    monkeypatch.chdir(tmp_path)
    people(200).to_csv("d.csv", index=False)
    assert shell(monkeypatch, "audit", "d.csv", "--label", "y", "--jobs", 1, "--model", *model) == 2
    message = " ".join(capsys.readouterr().err.split())
    assert "not enough memory" in message
    assert "fewer rows" in message


@pytest.mark.parametrize("full_at", [0, 1, 2])
def test_a_full_disk_leaves_the_old_model_and_neither_new_page(tmp_path, monkeypatch, full_at):
    train(tmp_path)
    before, room = contents(tmp_path), iter(range(full_at))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(InputError, match="No space"):
        train(tmp_path, param={"C": 0.01})
    assert contents(tmp_path) == {output_folder.PREVIOUS.get(n, n): c for n, c in before.items()}


def test_torchs_lack_of_memory_is_recognised():
    import torch

    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**58)
    assert lack_of_memory(failure.value)
    assert not lack_of_memory(RuntimeError("shapes differ"))


def test_a_running_process_locks_the_folder_and_a_killed_one_does_not(tmp_path):
    train(tmp_path)
    code = (
        "import sys, pathlib; from leakgauge.report.output_folder import claim_folder\n"
        "with claim_folder(pathlib.Path(sys.argv[1]), 'train'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as other:
        other.stdout.readline()
        for _ in range(2):
            with pytest.raises(InputError, match="Another run"):
                train(tmp_path, overwrite=True)
        other.kill()
    assert "report.json" not in contents(tmp_path)
    train(tmp_path)
    assert sorted(contents(tmp_path)) == ["model.skops", "report.html", "report.json"]


@pytest.mark.parametrize(("arguments", "code"), [(EPSILON, 0), (["--help"], 0), (["no"], 2)])
def test_a_closed_pipe_does_not_change_the_exit_code(arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "leakgauge", *arguments]
    ended = subprocess.run(command, stdout=writer, stderr=writer, check=False)
    os.close(writer)
    assert ended.returncode == code


def test_every_flag_that_takes_one_value_refuses_two(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    built, tried = typer.main.get_command(cli.app), 0
    monkeypatch.setattr(cli, "app", built)
    for path, command in commands(built):
        for flag in command.params:
            if flag.param_type_name == "option" and not (flag.multiple or flag.is_flag):
                name, tried = flag.opts[0], tried + 1
                assert shell(monkeypatch, *path, name, "1", f"{name}=2") == 2
                assert f"{name} takes one value" in capsys.readouterr().err
    assert tried > 300
    assert shell(monkeypatch, "audit", "d.csv", "--param", "C=1", "--param", "C=2") == 2
    assert "given twice" in capsys.readouterr().err


def test_every_function_that_returns_a_report_names_its_command_and_can_overwrite(tmp_path):
    functions = [
        f for name in leakgauge.__all__ if inspect.isfunction(f := getattr(leakgauge, name))
    ]
    for function in functions:
        signature = inspect.signature(function)
        if signature.return_annotation == "Report":
            assert signature.parameters["overwrite"].default is False
    scan(tmp_path)
    assert json.loads(contents(tmp_path)["report.json"])["provenance"]["command"] == "scan"
