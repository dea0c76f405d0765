"""`leakgauge.serve`."""

import os
from contextlib import ExitStack
from pathlib import Path

from leakgauge.api.common import Limits, Location, Names, names
from leakgauge.core.errors import printable, require
from leakgauge.core.threads import one_thread
from leakgauge.models.filters import OutputFilter
from leakgauge.models.options import ModelOptions
from leakgauge.service.evidence import Evidence
from leakgauge.service.loading import ModelFile, unsealed
from leakgauge.service.meter import Allowance, Meter, Rate
from leakgauge.service.state import State


def serve(
    model: Location,
    *,
    state: Location,
    outputs: str = "full",
    rate: str | None = None,
    budget: int | None = None,
    max_repeats: int = 100,
    require_report: Location | None = None,
    policy: Limits = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    tls_cert: Location | None = None,
    tls_key: Location | None = None,
    allow_http: bool = False,
    owner: str | None = None,
    trust_pickle: bool = False,
    trust_type: Names = (),
) -> None:
    """Answer `POST /v1/predict` until interrupted. It logs to the logger "leakgauge.service".

    Args:
        model: A .skops file, the folder or file that `train` saved, or a sealed file.
        state: The folder with the keys and their counters.
        outputs: What callers get: "full", "round:N", "top:K" or "labels".
        rate: The records that a key may ask in any one period, such as "60/minute".
        budget: The records that a key may ask in its life.
        max_repeats: How often a key may ask about one record.
        require_report: The report of an audit or a check that passed for this file and filter.
        policy: The limits that the report's figures must meet, in place of the defaults.
        host: The address to listen on.
        port: 0 picks a free one.
        tls_cert: A PEM certificate. Needed off loopback, unless `allow_http` is set.
        tls_key: Its private key, if that is not in the same file.
        allow_http: Listen off loopback without TLS, as behind a proxy that provides it.
        owner: For a sealed file, the address of its owner's service. The holder's key is read
            from the environment variable LEAKGAUGE_KEY.
        trust_pickle: Allow .joblib and .pkl files, which can run any code when loaded.
        trust_type: Further types to allow in a .skops file.

    Raises:
        InputError: A setting, the model or the report is wrong, or a lease was refused or ended.
    """
    require("serve", "fastapi", "uvicorn")
    from leakgauge.service import server
    from leakgauge.service.predictor import Predictor

    shown = OutputFilter.parse(outputs)
    allowance = Allowance(
        rate=None if rate is None else Rate.parse(rate), budget=budget, repeats=max_repeats
    )
    address = server.Address(
        host=host,
        port=port,
        certificate=None if tls_cert is None else Path(tls_cert),
        key=None if tls_key is None else Path(tls_key),
        allow_http=allow_http,
    )
    evidence = Evidence.required(require_report, policy)
    with ExitStack() as stack:
        stack.enter_context(server.logging_to_stderr())
        file, lease = ModelFile.read(Path(model)), None
        if file.is_sealed or owner is not None:
            key = os.environ.get("LEAKGAUGE_KEY", "")
            file, lease = stack.enter_context(unsealed(file, owner, key))
        if evidence:
            evidence.about(file.sha256, file.name).check_served(shown)
        options = ModelOptions(trust_pickle=trust_pickle, trust_type=names(trust_type))
        target = file.load(options)
        # A model's warnings, which this drops, may quote a caller's values.
        stack.enter_context(one_thread())
        opened = stack.enter_context(State.open(Path(state), create=True, durable=False))
        predictor = Predictor(target, file.sha256, shown, Meter(opened, allowance))
        server.log.info(
            "Serving %s with outputs %s. %s", printable(file.name), shown.name, allowance
        )
        for caution in target.cautions:
            server.log.warning("Warning: %s", caution.message)
        if all(each.revoked for each in opened.all_keys()):
            server.log.warning("Warning: no key is active. Make one with `leakgauge keys add`.")
        server.run(address, opened, predictor, lease)
