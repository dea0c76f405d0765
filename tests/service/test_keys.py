import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from typer.testing import CliRunner

from leakgauge import InputError
from leakgauge.cli import app
from leakgauge.commands.keys import add_key, list_keys, revoke_key
from leakgauge.service import revocations
from leakgauge.service.state import FILE, ServiceState


def test_add_list_and_revoke(tmp_path):
    folder = tmp_path / "new #1?" / "state"

    def keys(*words):
        return CliRunner().invoke(app, ["keys", *words, "--state", f"{folder}/"]).stdout

    (key,) = keys("add", "clinic-a").splitlines()
    with ServiceState.open(folder) as state:
        assert state.caller(key).name == "clinic-a"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert keys("list").splitlines()[1].split()[::4] == ["clinic-a", "active"]
    keys("revoke", "clinic-a")
    (new,) = keys("add", "clinic-a").splitlines()
    assert [row.split()[4] for row in keys("list").splitlines()[1:]] == ["revoked", "active"]
    with ServiceState.open(folder) as state:
        assert (state.caller(key), state.caller(new).name) == (None, "clinic-a")


def test_a_key_stays_revoked_in_a_state_that_is_restored_from_a_copy(tmp_path):
    state, copy = tmp_path / "state", tmp_path / "backups/state"
    gone, kept = add_key("gone", state=state), add_key("kept", state=state)
    shutil.copytree(state, copy)
    with ServiceState.open(copy) as running:
        revoke_key("gone", state=state)
        assert (running.caller(gone), running.caller(kept).name) == (None, "kept")
    when = list_keys(state=state)[0]["revoked"]
    shutil.rmtree(state)
    shutil.copytree(copy, state)
    assert [key["revoked"] for key in list_keys(state=state)] == [when, None]
    assert add_key("gone", state=state) != gone


def test_a_revocation_that_only_the_state_knows_is_recorded_when_it_is_opened(tmp_path):
    state, copy = tmp_path / "state", tmp_path / "copy"
    add_key("gone", state=state)
    shutil.copytree(state, copy)
    with closing(sqlite3.connect(state / FILE)) as db, db:
        db.execute("UPDATE keys SET revoked = '2026-01-01T00:00:00Z'")
    assert list_keys(state=state) == list_keys(state=copy)


@pytest.mark.parametrize("then", ["meets the key", "shuts down"])
def test_a_service_records_what_another_account_revoked(tmp_path, monkeypatch, then):
    state, copy = tmp_path / "state", tmp_path / "copy"
    key = add_key("gone", state=state)
    shutil.copytree(state, copy)
    with ServiceState.open(state) as running:
        with monkeypatch.context() as admin:
            admin.setattr(revocations, "folder", lambda: tmp_path / "admin")
            revoke_key("gone", state=state)
        if then == "meets the key":
            assert running.caller(key) is None
            assert list_keys(state=copy)[0]["revoked"]
    with ServiceState.open(copy) as restored:
        assert restored.caller(key) is None


def test_a_copy_of_the_database_alone_holds_a_revocation_on_any_machine(tmp_path):
    add_key("gone", state=tmp_path / "state")
    with ServiceState.open(tmp_path / "state"):
        revoke_key("gone", state=tmp_path / "state")
        shutil.copy(tmp_path / "state" / FILE, tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        assert db.execute("SELECT revoked IS NOT NULL FROM keys").fetchall() == [(1,)]


def test_a_record_that_cannot_be_written_is_reported(tmp_path, monkeypatch):
    key = add_key("gone", state=tmp_path)
    monkeypatch.setattr(revocations, "folder", lambda: tmp_path / FILE / "under a file")
    with pytest.raises(InputError, match="older copy"):
        revoke_key("gone", state=tmp_path)
    with ServiceState.open(tmp_path) as state:
        assert state.caller(key) is None


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no state"):
        list_keys(state=tmp_path)
    add_key("clinic-a", state=tmp_path)
    with pytest.raises(InputError, match="already has a key"):
        add_key("clinic-a", state=tmp_path)
    with pytest.raises(InputError, match="Did you mean 'clinic-a'"):
        revoke_key("clinic_a", state=tmp_path)
    for name in "", "a\nb", " a", "a" * 65:
        with pytest.raises(InputError, match="cannot be named"):
            add_key(name, state=tmp_path)


def test_a_later_or_damaged_state_is_left_alone(tmp_path):
    add_key("a", state=tmp_path)
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="not a state of format 1"):
        add_key("b", state=tmp_path)
    (tmp_path / FILE).write_bytes(b"damaged" * 99)
    with pytest.raises(InputError, match="cannot be used"):
        add_key("b", state=tmp_path)
    assert (tmp_path / FILE).read_bytes() == b"damaged" * 99


def test_several_can_create_one_state_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add_key(name, state=tmp_path / "state"), "abcdefgh"))
    assert sorted(key["name"] for key in list_keys(state=tmp_path / "state")) == list("abcdefgh")
