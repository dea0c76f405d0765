"""SACRO-ML's LiRA. peers.py runs this in a folder that holds the inputs."""

import pickle
import sys
from pathlib import Path

import numpy as np
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target


class KeepsScores(LIRAAttack):
    """The public way to the scores, `report_individual`, would cost it a second normality test
    for every record. These are the same numbers, which it reports as `member_prob`.
    """

    def _save_attack_metrics(self, mia_scores, *args):
        np.save("scores.npy", np.array(mia_scores)[:, 1])
        super()._save_attack_metrics(mia_scores, *args)


if __name__ == "__main__":
    forest, x, y, n = pickle.loads(Path("encoded.pkl").read_bytes())
    target = Target(model=forest, X_train=x[:n], y_train=y[:n], X_test=x[n:], y_test=y[n:])
    KeepsScores(n_shadow_models=int(sys.argv[1])).attack(target)
