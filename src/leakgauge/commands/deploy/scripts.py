"""The text files of a deployment: the app, the start commands and the proxy's configuration."""

import hashlib
import json
import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from leakgauge.commands.deploy.folder import FOLDER_VARIABLE, RESULT
from leakgauge.errors import InputError, quote
from leakgauge.federated.flower import OFFLINE_ENVIRONMENT, disable_telemetry
from leakgauge.models.wire import is_loopback

NODE_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
"""All that a node calls under /v1/fleet/. Each of them checks the node's key."""

APP_HASH, NODE_KEY = "app.sha256", "node.key"
APP_ID, APP_VERSION = "leakgauge/leakgauge-federation", "1.0.0"
_APP = '''"""Both ends take their terms, keys and data from the folder that they were started in."""

from leakgauge.api import flower_app

client = flower_app.client
server = flower_app.server
'''
_PROJECT = f"""[project]
name = "leakgauge-federation"
version = "{APP_VERSION}"
description = "Carries leakgauge's signed messages."
license = "Apache-2.0"

[tool.flwr.app]
publisher = "leakgauge"

[tool.flwr.app.components]
serverapp = "federation:server"
clientapp = "federation:client"
"""
APP_FILES = {"pyproject.toml": _PROJECT, "federation.py": _APP}
_EXPORTS = "\n".join(f"export {name}={value}" for name, value in OFFLINE_ENVIRONMENT.items())
_HEAD = f"""#!/bin/sh
set -eu
umask 077
cd "$(dirname "$0")"
{_EXPORTS}
export FLWR_HOME="$PWD/.flwr" {FOLDER_VARIABLE}="$PWD"
export no_proxy="127.0.0.1,localhost,${{no_proxy:-${{NO_PROXY:-}}}}"
"""


@dataclass(frozen=True)
class ServerAddress:
    """Where sites reach the server. The SuperLink itself listens on loopback only."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, sites: int) -> Self:
        found = re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]{0,252}):([0-9]{1,5})", str(text))
        if not (found and found[1] != "0.0.0.0" and 0 < int(found[2]) < 65535 - sites):
            raise InputError(
                f"--address {quote(text)} must read HOST:PORT as the sites reach the server, such "
                f"as fl.example.org:9092, with a port below {65535 - sites}."
            )
        return cls(found[1], int(found[2]))

    @property
    def local(self) -> bool:
        """Whether this is a trial on one machine, which needs no proxy."""
        return is_loopback(self.host)

    @property
    def link(self) -> int:
        """The SuperLink's own port. Behind a proxy it is one that any user may open."""
        return self.port if self.local else max(self.port + 1, 1024)


def app_hash() -> str:
    """The SHA-256 of the bundle that `flwr run` builds from the app's files."""
    disable_telemetry()
    # Flower warns about the versions of its own dependencies.
    with warnings.catch_warnings(action="ignore"):
        from flwr.cli.build import build_fab_from_files

        bundle, _ = build_fab_from_files({name: text.encode() for name, text in APP_FILES.items()})
    return hashlib.sha256(bundle).hexdigest()


def site_start(address: ServerAddress, position: int) -> str:
    host = "127.0.0.1" if address.local else address.host
    return f"""{_HEAD}# Flower's SuperNode, which here runs no app but the one in {APP_HASH}.
exec python3 -m leakgauge.commands.deploy.supernode --superlink {host}:{address.port} \\
  --root-certificates ca.crt --auth-supernode-private-key {NODE_KEY} \\
  --host 127.0.0.1 --port {address.link + 1 + position}
"""


def server_start(address: ServerAddress, sites: Sequence[str]) -> str:
    wait = (
        "import socket, time\n"
        "for _ in range(600):\n"
        f"    if not socket.socket().connect_ex(('127.0.0.1', {address.link})): break\n"
        "    time.sleep(0.2)"
    )
    return f"""{_HEAD}mkdir -p .flwr
cat > .flwr/config.toml <<END
[superlink]
default = "own"
[superlink.own]
address = "127.0.0.1:{address.link}"
root-certificates = '''$PWD/ca.crt'''
END
# Its Control API has no login, and whoever reaches it can run code as this user.
flower-superlink --host 127.0.0.1 --port {address.link} --enable-supernode-auth \\
  --ssl-ca-certfile ca.crt --ssl-certfile tls.crt --ssl-keyfile tls.key \\
  --disable-runtime-dependency-installation &
link=$!
trap 'kill $link 2>/dev/null' EXIT
trap exit INT TERM
python3 -c "{wait}"
for site in {shlex.join(sites)}; do
  flwr supernode register "nodes/$site.pub" own --name "$site"
done
echo "The sites can start now."
wait $link
"""


TRAIN = f"""{_HEAD}touch .flwr/started
flwr run app own --stream
# Flower's own exit code does not say whether the run worked.
test -n "$(find {RESULT}/report.json -newer .flwr/started 2>/dev/null)"
"""
PROXY = f"""{_HEAD}mkdir -p .nginx
# Started by root, its workers drop to nobody, whose group differs between systems.
if [ "$(id -u)" = 0 ]; then set -- -g "user nobody $(id -gn nobody);"; fi
exec nginx -p "$PWD/" -e stderr -c "$PWD/nginx.conf" "$@"
"""


def nginx(address: ServerAddress) -> str:
    # Each route is passed on under its own fixed path, however the request spelt it.
    routes = "\n".join(
        f"    location = /v1/fleet/{route} {{ "
        f"proxy_pass https://127.0.0.1:{address.link}/v1/fleet/{route}; }}"
        for route in NODE_ROUTES
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "\n".join(f"  {kind}_temp_path .nginx/{kind};" for kind in kinds)
    return f"""# Passes the nodes' routes to the SuperLink, and never the Control API.
daemon off;
pid .nginx/pid;
error_log stderr;
events {{}}
http {{
  access_log off;
  server_tokens off;
{scratch}
  server {{
    listen {address.port} ssl;
    ssl_certificate tls.crt;
    ssl_certificate_key tls.key;
    ssl_protocols TLSv1.2 TLSv1.3;
    client_max_body_size 1100m;
    proxy_http_version 1.1;
    proxy_request_buffering off;
    proxy_buffering off;
    proxy_ssl_trusted_certificate ca.crt;
    proxy_ssl_name localhost;
    proxy_ssl_verify on;
{routes}
    location / {{ return 403; }}
  }}
}}
"""


def site_settings(data: str, *, share_accuracy: bool, private: bool) -> str:
    budget = "# A smaller privacy budget than the run's.\n# budget = 1.0\n" if private else ""
    return f"""format = 1
# The one file that this site reads. A relative path starts from this folder.
data = {_toml(data)}
# Whether the server is told this site's accuracy and size, which have no noise on them.
share_accuracy = {json.dumps(share_accuracy)}
{budget}# For a table that needs them: encoding = "cp1252", decimal = ",", sheet = "Patients"
"""


def server_settings(holdout: str | None) -> str:
    return f"""format = 1
# The server's own records to test on, if it has any.
{f"data = {_toml(holdout)}" if holdout else '# data = "test.csv"'}
# Seconds to wait for the sites to connect, and for each answer.
timeout = 600
"""


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
