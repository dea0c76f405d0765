import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import psutil
import pytest
from samples import audit, blobs, fit_and_audit, forest, people, pipeline, xy
from sklearn.tree import DecisionTreeClassifier

from leakgauge.models.references.cache import _owners, fingerprint

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

TRAIN, HOLDOUT = xy(people(300)), xy(people(300, 1))


def run(cache, model=None, train=TRAIN, **options):
    report = fit_and_audit(
        pipeline(forest() if model is None else model), train, HOLDOUT, cache=cache, **options
    ).to_dict()
    return report["provenance"]["references"]["trained"], report["findings"]


@pytest.fixture(scope="module")
def filled(tmp_path_factory, against_holdout):
    run(folder := tmp_path_factory.mktemp("filled"))
    return folder


@pytest.fixture
def warm(filled, tmp_path):
    """A cache of its own that holds the usual run."""
    return shutil.copytree(filled, tmp_path / "warm")


def test_a_repeat_trains_nothing_and_more_references_train_only_the_extra(tmp_path):
    _, plain = run(None)
    assert run(tmp_path) == (4, plain)
    assert run(tmp_path) == (0, plain)
    assert run(tmp_path, references=6) == (2, run(None, references=6)[1])


def respelled(x, y):
    return x.assign(dose=x.dose.where(x.index > 0, 9.0)), y


@pytest.mark.parametrize(
    "change",
    [
        {"model": forest(min_samples_leaf=2)},
        {"seed": 1},
        {"train": respelled(*TRAIN)},
        {"train": (TRAIN[0][::-1], TRAIN[1][::-1])},
        {"train": (TRAIN[0], np.roll(TRAIN[1], 1))},
    ],
)
def test_nothing_stale_is_reused(warm, change):
    assert run(warm, **change) == run(None, **change)


def test_another_library_version_finds_nothing(warm, monkeypatch):
    assert run(warm)[0] == 0
    monkeypatch.setattr("leakgauge.runtime.versions.version", lambda name: "0.0")
    assert run(warm)[0] == 4


def test_damaged_entries_are_rebuilt(tmp_path):
    _, plain = run(tmp_path, references=6)
    entries = sorted(tmp_path.rglob("*.npz"))
    content = entries[0].read_bytes()
    entries[0].write_bytes(content[:9000] + bytes([content[9000] ^ 1]) + content[9001:])
    entries[1].write_bytes(entries[1].read_bytes()[:-100])
    entries[2].write_bytes(b"")
    entries[3].write_bytes(entries[4].read_bytes())
    assert run(tmp_path, references=6) == (4, plain)
    assert run(tmp_path, references=6) == (0, plain)


def test_it_is_private_and_holds_no_rows(tmp_path):
    run(tmp_path / "cache")
    paths = [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
    assert all(path.stat().st_mode & 0o077 == 0 for path in paths)
    content = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert not any(value.tobytes() in content for value in TRAIN[0].weight.dropna().to_numpy())
    assert b"east" not in content


CODE = """
import numpy as np
RATE, SIZES, history = 0.1, [8, 4], []
class Step:
    def apply(self, x):
        self.RATE = RATE
        return x * RATE
def helper(x):
    return np.sum(x) + 1
def fit(x, epochs=3):
    history.append(x)
    return [Step().apply(helper(x)) for _ in SIZES]
"""


def digest_of(code):
    names = {"__name__": "a_users_script"}
    exec(code, names)
    return fingerprint(names["fit"]).digest


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.1", "0.2"),
        ("8, 4", "8, 5"),
        ("x * RATE", "x / RATE"),
        ("+ 1", "+ 2"),
        ("=3", "=4"),
        ("sum", "max"),
    ],
)
def test_fingerprint_follows_the_users_code(old, new):
    assert digest_of(CODE) not in (None, digest_of(CODE.replace(old, new)))


def test_fingerprint_ignores_comments_and_history():
    assert digest_of(CODE) == digest_of("# a note\n" + CODE + "fit(1)")


def test_a_library_installed_since_the_last_look_is_noticed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("leakgauge.models.references.cache.packages_distributions", dict)
        _owners.cache_clear()
        assert not fingerprint(psutil.Process).libraries
    assert fingerprint(psutil.Process).libraries == {"psutil"}


def test_networks_are_cached_too(tmp_path):
    options = {"param": {"epochs": 2, "width": 8}, "cache": tmp_path}
    first, more = (audit("mlp", blobs(300), references=n, **options).to_dict() for n in (4, 6))
    fresh = audit("mlp", blobs(300), references=6, param=options["param"]).to_dict()
    assert [r["provenance"]["references"]["trained"] for r in (first, more)] == [4, 2]
    assert more["findings"] == fresh["findings"]
    assert "torch" in more["provenance"]["versions"]


def test_a_setting_that_the_code_reads_from_a_file_is_noticed(tmp_path):
    setting = tmp_path / "depth"

    class Configured(DecisionTreeClassifier):
        def fit(self, x, y):
            self.max_depth = int(setting.read_text())
            return super().fit(x, y)

    counts = []
    for depth in "229":
        setting.write_text(depth)
        counts.append(run(tmp_path / "cache", Configured(random_state=0))[0])
    assert counts == [4, 0, 4]


# Each fit waits while the cache holds as many references as the file "hold" says.
SCRIPT = """
    import pathlib, sys, time
    import numpy as np, leakgauge
    from sklearn.tree import DecisionTreeClassifier
    from leakgauge.commands.audit.inputs import AuditInputs

    AuditInputs.can_cross_validate = False

    class Slow(DecisionTreeClassifier):
        def fit(self, x, y):
            here = pathlib.Path()
            while len(list(here.glob("cache/*/*.npz"))) >= int((here / "hold").read_text()):
                time.sleep(0.05)
            time.sleep(0.2)
            return super().fit(x, y)

    x = np.random.default_rng(0).normal(size=(600, 3))
    y = x[:, 0] > x[:, 1] ** 2
    model = DecisionTreeClassifier.fit(Slow(random_state=0), x[:300], y[:300])
    sets = (x[:300], y[:300]), (x[300:], y[300:])
    out, jobs = sys.argv[1:]
    leakgauge.audit(model, *sets, cache="cache", jobs=int(jobs), references=12, out=out)
"""


def start(folder, out, jobs):
    return subprocess.Popen(
        [sys.executable, "script.py", out, str(jobs)],
        cwd=folder,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_stopped_audits_end_their_workers_and_two_more_resume_them_together(tmp_path):
    def cached():
        return len(list(tmp_path.glob("cache/*/*.npz")))

    def stop(how):
        (tmp_path / "hold").write_text(str(wanted := cached() + 2))
        with start(tmp_path, "stopped", jobs=2) as process:
            wait_until(lambda: cached() >= wanted)
            workers = psutil.Process(process.pid).children(recursive=True)
            os.kill(process.pid, how)
        assert len(workers) >= 2
        wait_until(lambda: not any(map(alive, workers)))

    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    stop(signal.SIGINT)
    stop(signal.SIGKILL)

    (tmp_path / "hold").write_text("99")
    assert [process.wait() for process in [start(tmp_path, out, jobs=1) for out in "ab"]] == [0, 0]
    a, b = (json.loads((tmp_path / out / "report.json").read_bytes()) for out in "ab")
    assert a["findings"] == b["findings"]
    assert min(report["provenance"]["references"]["from_cache"] for report in (a, b)) >= 3
