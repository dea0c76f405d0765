"""The TLS certificate and node keys of a deployment, in the forms that Flower reads."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DAYS = 365


class TlsFiles(NamedTuple):
    """The authority's certificate, and the server's certificate and key, as PEM."""

    authority: bytes
    certificate: bytes
    key: bytes


def issue(host: str) -> TlsFiles:
    """Issue a TLS certificate for `host` and loopback, from a new authority.

    The authority's key is not kept, so it signs nothing else.
    """
    signer, own = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer, now = _name("leakgauge federation"), datetime.now(UTC)

    def signed(
        subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType
    ) -> bytes:
        authority = key is signer
        usage = x509.KeyUsage(True, False, False, False, False, authority, False, False, False)
        builder = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=DAYS))
            .add_extension(x509.BasicConstraints(authority, 0 if authority else None), True)
            .add_extension(usage, True)
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, False)
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    hosts = x509.SubjectAlternativeName(map(_host, dict.fromkeys([host, "127.0.0.1", "localhost"])))
    purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return TlsFiles(
        signed(issuer, signer),
        signed(_name("leakgauge server"), own, hosts, purpose),
        own.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def node_keys(secret: bytes) -> tuple[bytes, bytes]:
    """Derive the private and the public key with which a node logs in. They protect no update."""
    # 376 bits, so that the number is always below the curve's order.
    drawn = HKDF(hashes.SHA256(), 47, salt=None, info=b"leakgauge node login").derive(secret)
    key = ec.derive_private_key(1 + int.from_bytes(drawn), ec.SECP384R1())
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
