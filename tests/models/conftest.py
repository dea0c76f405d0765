import pytest

from leakgauge.commands.audit.inputs import AuditInputs


@pytest.fixture(scope="module")
def against_holdout():
    """Keep audits on their small holdouts, where cross-validation would train many more models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AuditInputs, "can_cross_validate", False)
        yield
