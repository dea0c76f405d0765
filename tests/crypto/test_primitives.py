import os

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.crypto import shamir
from leakgauge.crypto.formats import Malformed
from leakgauge.crypto.masks import KeyExchange, apply_masks, digest, seal, unseal


def test_the_field_is_prime_and_holds_every_secret():
    assert shamir.PRIME > 2**256
    assert all(pow(base, shamir.PRIME - 1, shamir.PRIME) == 1 for base in (2, 3, 5, 7, 11, 13))


@given(st.binary(min_size=32, max_size=32), st.integers(1, 30), st.data())
def test_any_threshold_of_shares_gives_the_secret(secret, holders, data):
    threshold = data.draw(st.integers(1, holders))
    places = data.draw(st.permutations(range(holders)))[:threshold]
    shares = shamir.split(secret, holders=holders, threshold=threshold)
    assert shamir.combine({place: shares[place] for place in places}) == secret
    if threshold > 1:
        assert shamir.combine({place: shares[place] for place in places[1:]}) != secret


def test_shares_are_points_on_a_polynomial():
    shares = {x - 1: (1234 + 166 * x + 94 * x * x).to_bytes(33) for x in (2, 4, 5)}
    assert int.from_bytes(shamir.combine(shares)) == 1234


def test_a_share_of_a_fixed_secret_is_uniform():
    shares = b"".join(shamir.split(bytes(32), holders=3, threshold=2)[0][1:] for _ in range(2000))
    bits = np.unpackbits(np.frombuffer(shares, np.uint8)).reshape(2000, 256)
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.08  # seven standard deviations


@pytest.mark.parametrize("dtype", ["<u4", "<u8"])
def test_a_mask_is_the_aes_stream_of_the_whole_seed(dtype):
    seed, vector = os.urandom(32), np.zeros(70_001, dtype)
    apply_masks(vector, [(seed, True)])
    blocks = b"".join(counter.to_bytes(16) for counter in range(vector.nbytes // 16 + 1))
    stream = Cipher(algorithms.AES(seed), modes.ECB()).encryptor().update(blocks)
    assert vector.tobytes() == stream[: vector.nbytes]
    apply_masks(vector, [(seed, False)])
    assert not vector.any()


def test_two_sides_agree_on_a_key_for_one_context():
    a, b = KeyExchange(os.urandom(32)), KeyExchange(os.urandom(32))
    assert a.agree(b.public, b"1") == b.agree(a.public, b"1") != a.agree(b.public, b"2")
    with pytest.raises(Malformed, match="not usable"):
        a.agree(bytes(32), b"1")


def test_a_sealed_note_opens_only_as_it_was_sent():
    key = os.urandom(32)
    sealed = seal(key, b"note", b"a to b")
    assert unseal(key, sealed, b"a to b") == b"note"
    for wrong in ((key, sealed, b"b to a"), (bytes(32), sealed, b"a to b"), (key, b"", b"a to b")):
        with pytest.raises(Malformed):
            unseal(*wrong)


def test_a_digest_keeps_its_parts_apart():
    assert len({digest("p", b"ab", b"c"), digest("p", b"a", b"bc"), digest("q", b"ab", b"c")}) == 3
