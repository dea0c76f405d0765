"""`leakgauge.epsilon`."""

from leakgauge.api.common import Limits, Location, command
from leakgauge.api.report import Report
from leakgauge.core.policy import Policy
from leakgauge.workflows.epsilon import Question, run_epsilon


@command("epsilon")
def epsilon(
    *,
    batch_size: int,
    records: int,
    noise: float | None = None,
    epsilon: float | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    rounds: int | None = None,
    delta: float = 1e-5,
    per_person: int | None = None,
    prior: float = 0.01,
    policy: Limits = None,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Find the ε of DP-SGD with Poisson sampling, or the noise that a given ε needs.

    Args:
        batch_size: The expected number of records in a step.
        records: The number of training records.
        noise: The noise's standard deviation, as a multiple of the clipping norm.
        epsilon: In place of `noise`: the record-level ε to reach.
        steps: The number of steps.
        epochs: In place of `steps`: passes over the data.
        rounds: Repeat the steps or epochs this often, as in federated training.
        delta: The chance that the bound does not hold.
        per_person: Also give the ε of a person with this many records.
        prior: The share of the people checked who are in the training set, for `precision`.
        policy: Limits, as a TOML file or a mapping of the same shape.
        out: A folder to save the report in.
        overwrite: Also replace what another command or you put in `out`, or a private model.

    Raises:
        InputError: A setting is missing, not finite or not positive.
    """
    question = Question(
        noise=noise,
        epsilon=epsilon,
        batch_size=batch_size,
        records=records,
        steps=steps,
        epochs=epochs,
        rounds=rounds,
        delta=delta,
        per_person=per_person,
        prior=prior,
    )
    return Report(run_epsilon(question, Policy.load(policy)))
