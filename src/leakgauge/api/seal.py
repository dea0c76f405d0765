"""`leakgauge.seal`."""

from pathlib import Path

from leakgauge.api.common import Limits, Location, Names, input_files, names
from leakgauge.core.errors import InputError
from leakgauge.core.files import write_files
from leakgauge.crypto import sealing
from leakgauge.models.options import ModelOptions
from leakgauge.models.saved import model_file
from leakgauge.report.saving import claim_file
from leakgauge.service.evidence import Evidence
from leakgauge.service.lease import MAX_SECONDS
from leakgauge.service.loading import SEALED, ModelFile
from leakgauge.service.state import State


def seal(
    model: Location,
    *,
    state: Location,
    holder: str,
    lease: int = 900,
    require_report: Location | None = None,
    policy: Limits = None,
    out: Location | None = None,
    overwrite: bool = False,
    trust_pickle: bool = False,
    trust_type: Names = (),
) -> Path:
    """Encrypt a model for one holder, and return the path of the sealed file.

    The file's key stays in `state`. Your service hands it to the holder's under a lease, until you
    revoke the holder. Revocation cannot take back a copy made by a dishonest holder.

    Args:
        model: A .skops file, or the folder or file that `train` saved.
        state: The state of your own service.
        holder: The name of the key that may open it.
        lease: The seconds for which the holder may serve without a renewal.
        require_report: The report of an audit or a check that passed for releasing this file.
        policy: The limits that the report's figures must meet, in place of the defaults.
        out: The sealed file. The default is the model's path with the suffix .sealed.
        overwrite: Replace a file there even if it is not a sealed one.
        trust_pickle: Allow .joblib and .pkl files, which can run any code when loaded.
        trust_type: Further types to allow in a .skops file.

    Raises:
        InputError: The model, the holder, the report or a setting is wrong.
    """
    inputs = input_files(locals())
    if not isinstance(lease, int) or not 1 <= lease <= MAX_SECONDS:
        raise InputError(f"--lease must be from 1 to {MAX_SECONDS:,} whole seconds, not {lease}.")
    file = ModelFile.read(Path(model))
    if file.is_sealed:
        raise InputError(f"{file.name} is already sealed. Give the model's own file.")
    path = model_file(Path(model)).with_suffix(SEALED) if out is None else Path(out)
    if evidence := Evidence.required(require_report, policy):
        evidence.about(file.sha256, file.name).check_handed_over()
    with claim_file(path, "seal", is_own=_is_sealed, inputs=inputs, overwrite=overwrite):
        with State.open(Path(state)) as opened:
            named = opened.named(holder)
            # A file that does not load should fail here, not after it has travelled.
            options = ModelOptions(trust_pickle=trust_pickle, trust_type=names(trust_type))
            ModelFile(file.name, file.content).load(options)
            sealed, key = sealing.seal(file.name, file.content)
            # The key first, so that no file exists that nobody can open.
            opened.add_seal(sealed.id, holder=named, key=key, lease=lease)
        write_files(path.parent, {path.name: sealed.content})
    return path


def _is_sealed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(sealing.SIGNATURE)) == sealing.SIGNATURE
