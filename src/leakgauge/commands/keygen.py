"""`leakgauge.keygen`."""

import os
from pathlib import Path
from typing import Any, get_args

from leakgauge.crypto.keys import EncryptionScheme, generate_key
from leakgauge.errors import InputError
from leakgauge.federated import keyfiles
from leakgauge.federated.identity import Identity
from leakgauge.runtime import validation


def keygen(
    *,
    scheme: str | None = None,
    site: str | None = None,
    out: str | os.PathLike[str] = "leakgauge-keys",
) -> list[Path]:
    """Make keys for a federation, and return the secret file and then the public one.

    By default it is the encryption key that all clients share, so one client that colludes with
    the server exposes every update.

    Args:
        scheme: "bfv" (the default) for `protect="encrypted"`, or "dghv" for research.
        site: Make this site's own signing keys instead, for `deploy`.
        out: A folder. Keys that are already in it are never replaced.
    """
    if site is None:
        kind: Any = validation.one_of("--scheme", scheme or "bfv", get_args(EncryptionScheme))
        key = generate_key(kind)
        return keyfiles.write_keys(
            Path(out), {keyfiles.CLIENTS_KEY: key, keyfiles.SERVER_KEY: key.public}
        )
    if scheme is not None:
        raise InputError("--site makes signing keys, and --scheme an encryption key. Give one.")
    keyfiles.check_site_names([site])
    own = Identity.generate(site)
    public = site + keyfiles.MEMBER_SUFFIX
    return keyfiles.write_keys(Path(out), {keyfiles.IDENTITY: own, public: own.enrolment})
