import pytest
from hypothesis import settings

from leakgauge.commands.audit.inputs import AuditInputs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_record_of_revoked_keys(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("user-state")))
        yield


@pytest.fixture(scope="module")
def against_holdout():
    """Keep audits on their small holdouts, where cross-validation would train many more models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AuditInputs, "can_cross_validate", False)
        yield
