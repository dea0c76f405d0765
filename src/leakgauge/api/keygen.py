"""`leakgauge.keygen`."""

import os
from pathlib import Path
from typing import Any, get_args

from leakgauge.core import checks
from leakgauge.core.errors import InputError
from leakgauge.crypto.keys import Scheme, generate_key
from leakgauge.federated.identity import Identity
from leakgauge.workflows.federate import keys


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
        kind: Any = checks.one_of("--scheme", scheme or "bfv", get_args(Scheme))
        key = generate_key(kind)
        return keys.write_keys(Path(out), {keys.CLIENTS_KEY: key, keys.SERVER_KEY: key.public})
    if scheme is not None:
        raise InputError("--site makes signing keys, and --scheme an encryption key. Give one.")
    keys.check_names([site])
    own = Identity.generate(site)
    public = site + keys.MEMBER_SUFFIX
    return keys.write_keys(Path(out), {keys.IDENTITY: own, public: own.enrolment})
