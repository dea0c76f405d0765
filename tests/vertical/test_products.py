import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from leakgauge.crypto import products
from leakgauge.crypto.formats import Malformed
from leakgauge.crypto.products import DEGREE, MAX_COLUMN, MAX_VALUE, RING, PackingLayout

KEY = products.KeyHolder()
MULTIPLIER = products.Multiplier(KEY.public_key)


def returned(matrix, vectors):
    layout = PackingLayout.of(*matrix.shape)
    sent, factors = KEY.encrypt(vectors, layout), MULTIPLIER.prepare(matrix, layout)
    return *MULTIPLIER.multiply(sent, factors, layout, vectors.shape[1]), layout


def product(matrix, vectors):
    raw, masks, layout = returned(matrix, vectors)
    return products.remove_masks(KEY.decrypt(raw, layout, vectors.shape[1]), masks)


@settings(max_examples=10)
@given(st.integers(1, 3000), st.integers(1, 20), st.integers(1, 2), st.integers(0, 9))
def test_the_product_is_exact(rows, columns, count, seed):
    random, most = np.random.default_rng(seed), MAX_COLUMN // rows
    matrix = random.integers(-most, most, (rows, columns)) * (random.random(columns) < 0.8)
    vectors = random.integers(-MAX_VALUE, MAX_VALUE, (rows, count))
    assert (product(matrix, vectors) == matrix.T @ vectors).all()


def test_the_largest_products_do_not_wrap_and_larger_are_refused():
    matrix, vectors = np.array([[MAX_COLUMN, -MAX_COLUMN, 0]]), np.array([[MAX_VALUE]])
    assert (product(matrix, vectors) == matrix.T * MAX_VALUE).all()
    for arguments in ((matrix + 1, vectors), (matrix, vectors + 1)):
        with pytest.raises(OverflowError):
            product(*arguments)


def test_the_key_holder_sees_uniform_values_and_noise_that_ignores_the_matrix():
    vectors, budgets = np.full((64, 1), MAX_VALUE), []
    for size in (0, 1, MAX_COLUMN // 64):
        raw, _, _ = returned(np.full((64, 100), size), vectors)
        everything = KEY.decrypt(raw, PackingLayout(1, DEGREE, 1), 1)[:, 0]
        assert kstest(everything / RING, "uniform").pvalue > 1e-7
        piece = KEY._ciphertexts(raw, 1, KEY._context.last_parms_id())[0]
        budgets.append(KEY._decryptor.invariant_noise_budget(piece))
    # The bare products' noise would differ by 20 bits.
    assert max(budgets) - min(budgets) <= 1 < min(budgets)


def test_the_same_product_returns_as_another_ciphertext():
    """Otherwise its second half would be the sent one times the matrix."""
    matrix, layout = np.ones((4, 1), int), PackingLayout.of(4, 1)
    sent, halves = KEY.encrypt(matrix, layout), set()
    for _ in range(2):
        raw, _ = MULTIPLIER.multiply(sent, MULTIPLIER.prepare(matrix, layout), layout, 1)
        piece = KEY._ciphertexts(raw, 1, KEY._context.last_parms_id())[0]
        halves.add(tuple(piece.dyn_array()[DEGREE + at] for at in range(4)))
    assert len(halves) == 2


@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[:-9], lambda raw: raw + b"0"])
def test_damaged_ciphertexts_are_refused(damage):
    raw, _, layout = returned(np.ones((2, 1), int), np.ones((2, 1), int))
    with pytest.raises(Malformed):
        KEY.decrypt(damage(raw), layout, 1)
