"""`deploy`: a folder for the server and one for each site. No site's data is read."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from leakgauge.commands.deploy import scripts
from leakgauge.commands.deploy.folder import NETWORK, RESULT, RUN, SETTINGS, RunFile
from leakgauge.commands.federate.aggregation import DGHV_WARNING
from leakgauge.commands.federate.partition import ClientDataReader
from leakgauge.crypto import certificates
from leakgauge.crypto.keys import PublicKey, generate_key
from leakgauge.errors import InputError, quote
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.identity import Identity, Member, Roster
from leakgauge.federated.keyfiles import (
    CLIENTS_KEY,
    IDENTITY,
    MEMBER_SUFFIX,
    SERVER,
    SERVER_KEY,
    read_stored,
)
from leakgauge.federated.messages import new_run_name
from leakgauge.federated.secagg.encoding import SCHEMES
from leakgauge.runtime.files import write_files

README = "README.txt"
Files = dict[str, bytes | str]


@dataclass(frozen=True, kw_only=True)
class DeploymentBundle:
    """What goes into the folders.

    Attributes:
        data: By site, where its file is on its own machine.
        code: The file of the user's own network, and the name in it.
        keys: A folder of public keys whose secret halves stay with the sites.
    """

    terms: RunConfig
    reading: ClientDataReader
    data: Mapping[str, str]
    holdout: str | None
    code: tuple[Path, str] | None
    address: scripts.ServerAddress
    share_accuracy: bool
    keys: Path | None

    def write(self, out: Path) -> None:
        """Write every party's folder or none, and never over keys or budgets that are in use."""
        if self.keys is None and not self.address.local:
            shared = ", and one of them `leakgauge keygen`" if self.terms.protect in SCHEMES else ""
            raise InputError(
                "--address is not loopback, so the sites must make their own secret keys: whoever "
                "made them here could read every update. Have each run `leakgauge keygen --site "
                f"NAME`{shared}, and give the folder of their public files as --keys."
            )
        terms = self.terms
        by_client = terms.privacy is not None and terms.privacy.unit == "client"
        if by_client and not (terms.regression or terms.own or terms.label in terms.public):
            raise InputError(
                "Under --unit client, no site may say which classes it holds. Declare them with "
                "--public."
            )
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} is not empty, and may hold keys in use. Choose another --out.")
        files = self._files()
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".deploy-", dir=out.absolute().parent))
        try:
            for name, content in files.items():
                path, raw = draft / name, content.encode() if isinstance(content, str) else content
                write_files(path.parent, {path.name: raw}, private=True)
                path.chmod(0o700 if path.suffix == ".sh" else 0o600)
            draft.replace(out.absolute())
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _files(self) -> Files:
        terms, address, tls = self.terms, self.address, certificates.issue(self.address.host)
        members, theirs = self._own_members(), self._own_key()
        made = {n: Identity.generate(n) for n in (SERVER, *terms.clients) if n not in members}
        members |= {name: identity.member for name, identity in made.items()}
        scheme = SCHEMES.get(terms.protect)
        secret = generate_key(scheme) if scheme and theirs is None else None
        run = self._run(Roster.of(members[SERVER], (members[name] for name in terms.clients)))
        common: Files = {RUN: run, "ca.crt": tls.authority}
        common |= {NETWORK: self.code[0].read_bytes()} if self.code else {}

        server: Files = common | {
            IDENTITY: made.pop(SERVER).to_bytes(),
            SETTINGS: scripts.server_settings(self.holdout),
            "tls.crt": tls.certificate,
            "tls.key": tls.key,
            "start.sh": scripts.server_start(address, terms.clients),
            "train.sh": scripts.TRAIN,
            **{f"app/{name}": text for name, text in scripts.APP_FILES.items()},
        }
        if public := secret.public if secret else theirs:
            server[SERVER_KEY] = public.to_bytes()
        if not address.local:
            server |= {"proxy.sh": scripts.PROXY, "nginx.conf": scripts.nginx(address)}
        files: Files = {}
        app = scripts.app_hash() + "\n"
        for position, name in enumerate(terms.clients):
            settings = scripts.site_settings(
                self.data[name],
                share_accuracy=self.share_accuracy,
                private=terms.privacy is not None,
            )
            site: Files = common | {SETTINGS: settings, scripts.APP_HASH: app}
            if (login := members[name].node_key) is None:
                site[scripts.NODE_KEY], login = certificates.node_keys(os.urandom(32))
            server[f"nodes/{name}.pub"] = login
            site["start.sh"] = scripts.site_start(address, position)
            site |= {IDENTITY: made[name].to_bytes()} if name in made else {}
            site |= {CLIENTS_KEY: secret.to_bytes()} if secret else {}
            files |= {f"sites/{name}/{file}": content for file, content in site.items()}
        files |= {f"server/{file}": content for file, content in server.items()}
        return files | {README: self._readme(run, secrets=bool(made or secret))}

    def _run(self, roster: Roster) -> bytes:
        roles = self.reading.roles
        run = RunFile(
            name=new_run_name(),
            roster=roster,
            terms=self.terms,
            network=self.code[1] if self.code else None,
            label=roles.label,
            person=roles.person,
            drop=roles.drop,
            text=tuple(self.reading.options.text),
            image_size=self.reading.image_size,
            task_assumed=self.reading.task is None and self.terms.label not in self.terms.public,
        )
        return run.model_dump_json(indent=2).encode()

    def _own_members(self) -> dict[str, Member]:
        if self.keys is None:
            return {}
        members = {}
        for name in self.terms.clients:
            members[name] = read_stored(Member, path := self.keys / f"{name}{MEMBER_SUFFIX}")
            if members[name].name != name:
                raise InputError(f"{path} is the key of {quote(members[name].name)}. Get {name}'s.")
        return members

    def _own_key(self) -> PublicKey | None:
        if self.keys is None or (scheme := SCHEMES.get(self.terms.protect)) is None:
            return None
        if (key := read_stored(PublicKey, self.keys / SERVER_KEY)).scheme != scheme:
            raise InputError(
                f"--protect {self.terms.protect} needs a {scheme} key, not {key.scheme}."
            )
        return key

    def _readme(self, run: bytes, *, secrets: bool) -> str:
        encrypted = self.terms.protect in SCHEMES
        steps = [
            "Give each party its own folder and no other."
            + ("" if secrets else f" Each site adds its {IDENTITY}")
            + ("" if secrets else f" and the {CLIENTS_KEY}." if encrypted else "."),
            f"Each site checks with the others that its {RUN} has the SHA-256\n"
            f"   {hashlib.sha256(run).hexdigest()}",
            "At the server: server/start.sh"
            + ("" if self.address.local else ", and server/proxy.sh, which needs nginx"),
            "At each site, once the server says so: sites/NAME/start.sh",
            "At the server: server/train.sh. Run it again to go on after a stop.",
        ]
        warnings = [
            f"A site runs the start.sh and any {NETWORK} in its folder, so it should read them "
            "first. It refuses any other app from the server.",
            "This folder holds the sites' secret keys, so whoever runs the server must never see "
            "it. To avoid that, use `leakgauge keygen --site` and --keys."
            if secrets
            else "",
            "The sites share one key, so one that colludes with the server exposes every update."
            if encrypted
            else "",
            DGHV_WARNING.message if self.terms.protect == "dghv" else "",
        ]
        return "\n".join(
            [
                "With leakgauge[federated] installed and on the PATH of every machine:",
                *(f"{at}. {step}" for at, step in enumerate(steps, 1)),
                f"Each party's report appears in {RESULT}/ in its folder.\n",
                *(f"Warning: {warning}" for warning in warnings if warning),
                "",
            ]
        )
