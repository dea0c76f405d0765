import copy
import os
import pickle

import numpy as np
import pytest
from scipy.stats import chisquare

from leakgauge.dp import entropy
from leakgauge.dp.entropy import Entropy

LONG = 2**14


def test_a_long_read_is_the_keystream_of_one_key_from_the_operating_system(monkeypatch):
    asked = []
    monkeypatch.setattr(os, "urandom", lambda count: asked.append(count) or bytes(count))
    # AES-256 of a block of zeros under a key of zeros.
    assert Entropy().read(LONG)[:16].hex() == "dc95c078a2408989ad48a21492842087"
    assert asked == [32]


def test_a_read_in_pieces_is_whole_and_even_and_repeats_no_block(monkeypatch):
    monkeypatch.setattr(entropy, "_PIECE", 4096)
    drawn = Entropy().read(10 * LONG + 8)
    assert len(np.unique(np.frombuffer(drawn, np.uint64))) == 10 * LONG // 8 + 1
    assert chisquare(np.bincount(np.frombuffer(drawn, np.uint8))).pvalue > 1e-9


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_copy_pickle_or_fork_repeats_a_stream():
    source = Entropy()
    source.read(LONG)
    twins = copy.copy(source), copy.deepcopy(source), pickle.loads(pickle.dumps(source))
    streams = [each.read(LONG)[:32] for each in twins]
    if hasattr(os, "fork"):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.write(writing, source.read(LONG)[:32])
            os._exit(0)
        os.waitpid(child, 0)
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            streams.append(pipe.read())
    streams.append(source.read(LONG)[:32])
    assert len(set(streams)) == len(streams)
    assert set(map(len, streams)) == {32}
