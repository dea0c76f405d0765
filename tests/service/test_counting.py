"""The counters are exact: under load, between processes, across a kill, and against a naive log."""

import json
import stat
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.commands.keys import add_key, list_keys
from leakgauge.service.quota import Quota, QuotaMeter, RateLimit
from leakgauge.service.refusal import RequestRefused
from leakgauge.service.state import ServiceState


def flood(servers, key, records):
    """The statuses of 200 requests at once, dealt among the servers."""
    together = threading.Barrier(200, timeout=60)

    def ask(i):
        address = servers[i % len(servers)].url.removeprefix("http://")
        assert address, servers[i % len(servers)].log.read_text()
        with closing(HTTPConnection(address, timeout=120)) as connection:
            connection.connect()
            together.wait()
            body = json.dumps({"records": [records[i]]})
            connection.request("POST", "/v1/predict", body, {"Authorization": f"Bearer {key}"})
            return connection.getresponse().status

    with ThreadPoolExecutor(200) as pool:
        return Counter(pool.map(ask, range(200)))


@pytest.mark.slow
def test_a_budget_of_50_gives_50_answers_before_and_after_a_kill(start, saved, records, tmp_path):
    first = start(saved, tmp_path, "--budget", "50")
    spent, partly, fresh, shared = (first.key() for _ in range(4))
    assert flood([first], spent, records) == {200: 50, 429: 150}
    with first.client(partly) as client:
        assert client.post("/v1/predict", json={"records": records[:20]}).status_code == 200
        refused = client.post("/v1/predict", json={"records": records[:31]})
    assert (refused.status_code, refused.json()["code"]) == (429, "budget")
    assert "30 of 50" in refused.json()["detail"]
    assert int(refused.headers["Retry-After"]) > 0
    first.kill()

    again = start(saved, tmp_path, "--budget", "50", "--port", first.url.rpartition(":")[2])
    assert flood([again], spent, records) == {429: 200}
    assert flood([again], partly, records) == {200: 30, 429: 170}
    assert flood([again], fresh, records) == {200: 50, 429: 150}
    second = start(saved, tmp_path, "--budget", "50")
    assert flood([again, second], shared, records) == {200: 50, 429: 150}
    assert [key["answered"] for key in list_keys(state=tmp_path)] == [50] * 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


requests = st.lists(
    st.tuples(st.integers(0, 70), st.integers(0, 1), st.lists(st.integers(0, 9), min_size=1)),
    min_size=5,
    max_size=30,
)


@settings(max_examples=20)
@given(requests)
def test_the_meter_agrees_with_a_naive_log(requests):
    now, log = 1000.0, []

    def recent(who, at):
        return sum(by == who and when > at - 60 for when, by, _ in log)

    with (
        tempfile.TemporaryDirectory() as folder,
        ServiceState.open(Path(folder), create=True, durable=False) as state,
    ):
        callers = [state.caller(state.add_key(name)) for name in "ab"]
        meter = QuotaMeter(
            state, Quota(rate=RateLimit(6, "minute"), budget=20, repeats=3), lambda: now
        )
        for pause, who, asked in requests:
            now += pause
            own = [record for _, by, record in log if by == who] + asked
            faults = {
                "too_large": len(asked) > 6,
                "budget": len(own) > 20,
                "rate": recent(who, now) + len(asked) > 6,
                "repeats": max(Counter(own).values()) > 3,
            }
            code = wait = None
            try:
                meter.charge(callers[who], meter.digests(callers[who], [b"%d" % r for r in asked]))
                log += [(now, who, record) for record in asked]
            except RequestRefused as refusal:
                code, wait = refusal.code, refusal.wait
            assert code == next((name for name, found in faults.items() if found), None)
            if code == "rate":
                assert wait == next(s for s in range(61) if recent(who, now + s) + len(asked) <= 6)


def test_neither_a_restart_nor_a_clock_set_back_refills_the_rate(tmp_path):
    key, allowance = add_key("a", state=tmp_path), {"budget": None, "repeats": 9}
    for now, rate, wait in [(5000, "2/second", 0), (4000, "3/minute", 0), (5030, "3/minute", 30)]:
        with ServiceState.open(tmp_path) as state:
            meter = QuotaMeter(
                state, Quota(rate=RateLimit.parse(rate), **allowance), lambda t=now: t
            )
            if wait:
                with pytest.raises(RequestRefused, match=f"in {wait} s"):
                    meter.charge(state.caller(key), [1, 2, 3])
            else:
                meter.charge(state.caller(key), [1])


@pytest.mark.parametrize("text", ["60", "0/minute", "-1/hour", "1.5/second", "60/week", ""])
def test_a_bad_rate_is_refused(text):
    with pytest.raises(InputError, match="60/minute"):
        RateLimit.parse(text)
