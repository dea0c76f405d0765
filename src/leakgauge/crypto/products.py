"""An encrypted vector times another party's matrix, exactly, with BFV through TenSEAL.

The key's holder encrypts the vector and later decrypts the product, yet learns nothing of the
matrix, and the matrix's owner learns only the product. Both must follow the protocol.

- Values are coefficients of polynomials, laid out so that one multiplication gives several dot
  products, with no rotation.
- Every coefficient of the product gets a mask that is uniform in the plaintext ring.
- A bare product would give the matrix away: its second half is the sent one times the matrix, and
  so is its noise. So the mask is added as a fresh encryption, and 100 bits of modulus are then
  rounded away. The noise is below 2⁴⁵, and so changes a coefficient with a chance of about 2⁻⁵⁵.
- BFV decrypts exactly. CKKS would hand back its noise too, which is a function of the secret key.
"""

import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from leakgauge.crypto.formats import Malformed
from leakgauge.errors import require
from leakgauge.stats.arrays import Ints

# SEAL accepts 218 bits of modulus at this degree for 128-bit security. The last prime is for keys.
DEGREE, MODULI = 8192, [60, 50, 50, 50]
# Under the 60 bits that are left, this has room for noise of 2¹⁵. Rounding adds at most about 2¹².
RING = 2**44
MAX_VALUE = 2**16
"""Of the vector, in magnitude."""
MAX_COLUMN = RING // 2 // MAX_VALUE - 1
"""The most that a column's magnitudes may sum to. A larger product would wrap without a sign."""
MAX_PIECE = 2 * len(MODULI) * 8 * DEGREE + 4096
_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)


@dataclass(frozen=True)
class PackingLayout:
    """How a matrix product is packed into ciphertexts.

    One holds `chunk` values of the vector, or the products of `together` columns.
    """

    rows: int
    columns: int
    chunk: int

    @classmethod
    def of(cls, rows: int, columns: int) -> Self:
        """Choose the layout with the fewest ciphertexts to send, both ways."""
        options = (cls(rows, columns, 2**bits) for bits in range(DEGREE.bit_length()))
        return min(options, key=lambda each: each.sent + each.returned)

    @property
    def together(self) -> int:
        return DEGREE // self.chunk

    @property
    def sent(self) -> int:
        return -(-self.rows // self.chunk)

    @property
    def returned(self) -> int:
        return -(-self.columns // self.together)

    def places(self, group: int) -> range:
        """The coefficients of a returned ciphertext that are products."""
        count = min(self.together, self.columns - group * self.together)
        return range(self.chunk - 1, count * self.chunk, self.chunk)


class _Seal:
    """The SEAL context and serialisation that both parties use."""

    def __init__(self) -> None:
        require("vertical", "tenseal")
        from tenseal import sealapi

        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
        parameters.set_poly_modulus_degree(DEGREE)
        parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(DEGREE, MODULI))
        parameters.set_plain_modulus(RING)
        self._seal = sealapi
        self._context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        powers = "".join(f"x^{power:04} + " for power in range(DEGREE))
        self._powers = np.frombuffer(powers.encode(), np.uint8).reshape(DEGREE, -1)

    def _plain(self, values: Ints) -> Any:
        """Encode a polynomial. SEAL takes it only as text, such as "1Fx^2 + 3x^1"."""
        digits = _DIGITS[(values[:, None] % RING >> np.arange(40, -1, -4)) & 15]
        terms = np.hstack([digits, self._powers[: len(values)]])[::-1]
        return self._seal.Plaintext(terms.tobytes()[:-3].decode())

    def _dump(self, items: Sequence[Any]) -> bytes:
        # The binding saves only to a path. Nothing but ciphertexts and public keys goes there.
        with tempfile.TemporaryDirectory() as folder:
            path, parts = Path(folder) / "piece", []
            for item in items:
                item.save(str(path))
                raw = path.read_bytes()
                parts += [len(raw).to_bytes(4), raw]
                path.unlink()
        return b"".join(parts)

    def _load(self, kind: Any, raw: bytes | memoryview, count: int) -> list[Any]:
        items, at = [], 0
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "piece"
            for _ in range(count):
                length = int.from_bytes(raw[at : at + 4])
                path.write_bytes(raw[at + 4 : at + 4 + min(length, MAX_PIECE)])
                items.append(kind())
                try:
                    items[-1].load(self._context, str(path))
                except (ValueError, RuntimeError, IndexError):
                    raise Malformed("a ciphertext or key cannot be read") from None
                at += 4 + length
                path.unlink()
        if at != len(raw):
            raise Malformed("the ciphertexts have the wrong length")
        return items

    def _ciphertexts(self, raw: bytes | memoryview, count: int, level: Any) -> list[Any]:
        items = self._load(self._seal.Ciphertext, raw, count)
        for item in items:
            shape = (item.size(), item.is_ntt_form(), item.is_transparent(), item.parms_id())
            if shape != (2, False, False, level):
                raise Malformed("a ciphertext has the wrong shape")
        return items


class KeyHolder(_Seal):
    """The party with the vectors. Its secret key is fresh, and never leaves its memory."""

    def __init__(self) -> None:
        super().__init__()
        keys, public = self._seal.KeyGenerator(self._context), self._seal.PublicKey()
        keys.create_public_key(public)
        self.public_key = self._dump([public])
        self._encryptor = self._seal.Encryptor(self._context, keys.secret_key())
        self._decryptor = self._seal.Decryptor(self._context, keys.secret_key())

    def encrypt(self, vectors: Ints, layout: PackingLayout) -> bytes:
        """Encrypt `vectors`, which has a column for each vector and as many rows as the matrix."""
        if np.abs(vectors).max() > MAX_VALUE:
            raise OverflowError(f"A vector holds values up to {MAX_VALUE:,}.")
        return self._dump(
            [
                self._encryptor.encrypt_symmetric(self._plain(vector[at : at + layout.chunk]))
                for vector in vectors.T
                for at in range(0, layout.rows, layout.chunk)
            ]
        )

    def decrypt(self, raw: bytes | memoryview, layout: PackingLayout, vectors: int) -> Ints:
        """Decrypt the masked products, by column and vector.

        The other coefficients are left out, since they must never go back to the multiplier.
        """
        pieces = self._ciphertexts(raw, vectors * layout.returned, self._context.last_parms_id())
        values: list[int] = []
        for at, piece in enumerate(pieces):
            plain = self._seal.Plaintext()
            self._decryptor.decrypt(piece, plain)
            count = plain.coeff_count()
            places = layout.places(at % layout.returned)
            values += [plain.data(place) if place < count else 0 for place in places]
        return np.array(values, np.int64).reshape(vectors, layout.columns).T


class Multiplier(_Seal):
    """The party with the matrix, which multiplies it by the key holder's encrypted vectors."""

    def __init__(self, public_key: bytes | memoryview) -> None:
        super().__init__()
        key = self._load(self._seal.PublicKey, public_key, 1)[0]
        self._encryptor = self._seal.Encryptor(self._context, key)
        self._evaluator = self._seal.Evaluator(self._context)

    def prepare(self, matrix: Ints, layout: PackingLayout) -> Iterator[list[tuple[int, Any]]]:
        """Encode the matrix: yield the plaintext factors of each ciphertext to return.

        They take 24 bytes for each cell.
        """
        if np.abs(matrix).sum(axis=0).max() > MAX_COLUMN:
            raise OverflowError(f"A column's magnitudes may sum to {MAX_COLUMN:,}.")
        for first in range(0, layout.columns, layout.together):
            factors = []
            for at in range(layout.sent):
                block = matrix[at * layout.chunk :, first:][: layout.chunk, : layout.together]
                # SEAL refuses to multiply by zero.
                if block.any():
                    block = np.pad(block, ((0, layout.chunk - len(block)), (0, 0)))
                    plain = self._plain(block[::-1].T.ravel())
                    self._evaluator.transform_to_ntt_inplace(plain, self._context.first_parms_id())
                    factors.append((at, plain))
            yield factors

    def multiply(
        self, raw: bytes | memoryview, prepared: Any, layout: PackingLayout, vectors: int
    ) -> tuple[bytes, Ints]:
        """Return the masked, encrypted products, and their masks by column and vector."""
        pieces = self._ciphertexts(raw, vectors * layout.sent, self._context.first_parms_id())
        for piece in pieces:
            self._evaluator.transform_to_ntt_inplace(piece)
        results: list[list[Any]] = [[] for _ in range(vectors)]
        masks: list[list[Ints]] = [[] for _ in range(vectors)]
        for group, factors in enumerate(prepared):
            for vector in range(vectors):
                mask = np.frombuffer(secrets.token_bytes(8 * DEGREE), np.int64) % RING
                terms = [(pieces[vector * layout.sent + at], plain) for at, plain in factors]
                results[vector].append(self._masked(terms, mask))
                masks[vector].append(mask[layout.places(group)])
        returned = self._dump([piece for each in results for piece in each])
        return returned, np.column_stack([np.concatenate(each) for each in masks])

    def _masked(self, terms: list[tuple[Any, Any]], mask: Ints) -> Any:
        result, total, term = (self._seal.Ciphertext() for _ in range(3))
        self._encryptor.encrypt(self._plain(mask), result)
        for at, (piece, plain) in enumerate(terms):
            self._evaluator.multiply_plain(piece, plain, term if at else total)
            if at:
                self._evaluator.add_inplace(total, term)
        if terms:
            self._evaluator.transform_from_ntt_inplace(total)
            self._evaluator.add_inplace(result, total)
        self._evaluator.mod_switch_to_inplace(result, self._context.last_parms_id())
        return result


def remove_masks(masked: Ints, masks: Ints) -> Ints:
    """Subtract the masks from decrypted products, and return them as signed integers."""
    return np.asarray((masked - masks + RING // 2) % RING - RING // 2)
