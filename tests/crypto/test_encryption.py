import itertools
import json
import secrets

import numpy as np
import pytest
import tenseal as ts

from leakgauge.crypto import bfv, dghv
from leakgauge.crypto.formats import Malformed
from leakgauge.crypto.keys import (
    CAPACITY,
    CiphertextSum,
    PublicKey,
    SharedKey,
    generate_key,
    max_bytes,
)
from leakgauge.errors import InputError


@pytest.fixture(scope="module", params=["bfv", "dghv"])
def key(request):
    return generate_key(request.param)


@pytest.mark.parametrize("size", [1, 23, 24, 4097])
def test_stored_keys_add_up_to_the_edge_of_the_range(key, size):
    secret = SharedKey.from_bytes(key.to_bytes())
    tally = CiphertextSum(PublicKey.from_bytes(key.public.to_bytes()), size)
    third = CAPACITY[key.scheme] // 3
    rows = np.random.default_rng(0).integers(-third, third, (3, size))
    rows[:, 0], rows[:, -1] = third, -third
    for row in rows:
        tally.add(secret.encrypt(row))
    assert len(tally.ciphertext()) <= max_bytes(key.scheme, size)
    assert np.array_equal(key.decrypt(tally.ciphertext(), size), rows.sum(axis=0))


def test_a_value_past_the_range_is_refused_where_tenseal_would_wrap(key):
    with pytest.raises(OverflowError):
        key.encrypt(np.array([0, -CAPACITY[key.scheme] - 1]))


def test_a_wrong_key_is_named_where_tenseal_would_give_garbage(key):
    ciphertext = generate_key(key.scheme).encrypt(np.arange(3))
    with pytest.raises(Malformed, match="another key"):
        key.decrypt(ciphertext, 3)


def test_a_bad_ciphertext_leaves_the_sum_as_it_was(key):
    good = key.encrypt(np.arange(3))
    tally = CiphertextSum(key.public, 3)
    empty = key.key_id + bytes(4)  # TenSEAL loads this as an empty vector
    bad = [b"", key.key_id, empty, good[:-1], good + b"x", good[:36] + b"\xff" * (len(good) - 36)]
    for _ in range(2):
        for ciphertext in bad:
            with pytest.raises(Malformed):
                tally.add(ciphertext)
        tally.add(good)
    assert key.decrypt(tally.ciphertext(), 3).tolist() == [0, 2, 4]


def test_a_short_bfv_vector_is_refused():
    key = generate_key("bfv")
    short = ts.bfv_vector(ts.context_from(key.material), [1, 2, 3]).serialize()
    with pytest.raises(Malformed, match="wrong shape"):
        CiphertextSum(key.public, 3).add(key.key_id + len(short).to_bytes(4) + short)


def test_the_server_cannot_decrypt():
    key = generate_key("bfv")
    context = ts.context_from(key.public.material)
    assert not context.has_secret_key()
    assert len(key.public.material) < 200
    with pytest.raises(ValueError, match="secret"):
        ts.bfv_vector_from(context, key.encrypt(np.arange(3))[36:]).decrypt()
    assert generate_key("dghv").public.material == b""


def test_bfv_decrypts_the_longest_sum_with_the_worst_noise():
    key, values = generate_key("bfv"), np.arange(-2048, 2048) * 10**6
    # One ciphertext, many times: its noise adds up in step and never cancels.
    ciphertext, tally = key.encrypt(values), CiphertextSum(key.public, 4096)
    for _ in range(bfv.MAX_TERMS):
        tally.add(ciphertext)
    assert np.array_equal(key.decrypt(tally.ciphertext(), 4096), values * bfv.MAX_TERMS)
    with pytest.raises(OverflowError, match="noise budget"):
        tally.add(ciphertext)


def test_the_dghv_noise_budget_is_tight_and_checked():
    p, bits = int.from_bytes(dghv.generate()[0]), dghv.MESSAGE_BITS
    noisiest = 2 ** (bits + dghv.RHO) - 1 + p * 12345
    budget = dghv.noise_budget(bits)
    assert budget >= dghv.MAX_TERMS
    assert dghv.decrypt_number(p, noisiest * budget, bits) == -budget % 2**bits
    assert dghv.decrypt_number(p, noisiest * 2 * budget, bits) != -2 * budget % 2**bits
    with pytest.raises(ValueError, match="too little room"):
        dghv.encrypt_number(p, 1, 960)


def test_a_fixed_q_leaks_differences_and_a_fresh_one_does_not():
    p, bits = int.from_bytes(dghv.generate()[0]), 32
    messages = [secrets.randbits(bits) for _ in range(100)]
    pq = p * secrets.randbits(dghv.GAMMA - dghv.ETA)
    fixed = [m + (secrets.randbits(dghv.RHO) << bits) + pq for m in messages]
    fresh = [dghv.encrypt_number(p, m, bits) for m in messages]

    def read_without_a_key(ciphertexts):
        assert [dghv.decrypt_number(p, c, bits) for c in ciphertexts] == messages
        pairs = itertools.pairwise(zip(ciphertexts, messages, strict=True))
        return sum((c - d) % 2**bits == (m - n) % 2**bits for (c, m), (d, n) in pairs)

    assert (read_without_a_key(fixed), read_without_a_key(fresh)) == (99, 0)


def test_key_files_are_checked(key):
    stored = json.loads(key.to_bytes())
    with pytest.raises(InputError, match="has format '2'"):
        SharedKey.from_bytes(json.dumps({**stored, "format": 2}).encode())
    with pytest.raises(InputError, match="damaged"):
        SharedKey.from_bytes(json.dumps({**stored, "material": "AAAA"}).encode())
    for raw in (key.to_bytes(), b"", b"[]", b"\x80\x04K\x01."):
        with pytest.raises(InputError, match="not a leakgauge PublicKey"):
            PublicKey.from_bytes(raw)
    assert repr(key.material) not in repr(key)
