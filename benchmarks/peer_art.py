"""ART's shadow-model attack. peers.py runs this in a folder that holds the inputs."""

import pickle
import sys
from pathlib import Path

import numpy as np
from art.attacks.inference.membership_inference import MembershipInferenceBlackBox, ShadowModels
from art.estimators.classification.scikitlearn import ScikitlearnRandomForestClassifier
from art.utils import to_categorical

if __name__ == "__main__":
    forest, x, y, _ = pickle.loads(Path("encoded.pkl").read_bytes())
    target = ScikitlearnRandomForestClassifier(forest)
    # Like the other tools, it trains on random halves of the members and non-members together.
    shadows = ShadowModels(target, num_shadow_models=int(sys.argv[1]), random_state=0)
    inside, outside = shadows.generate_shadow_dataset(x, to_categorical(y, target.nb_classes))
    # A forest, as in ART's notebook on shadow models. The default network trains for 100 epochs.
    attack = MembershipInferenceBlackBox(target, attack_model_type="rf")
    attack.attack_model.set_params(random_state=0)
    attack.fit(*inside[:2], *outside[:2], pred=inside[2], test_pred=outside[2])
    np.save("scores.npy", attack.infer(x, y, probabilities=True)[:, -1])
