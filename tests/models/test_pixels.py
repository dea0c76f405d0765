import numpy as np
import pytest

import leakgauge
from leakgauge.data.records import Records
from leakgauge.models.torch.pixel_gradients import pixel_gradients


@pytest.mark.slow
@pytest.mark.parametrize("defence", ["noise", "smoothing", "bit-depth", "jpeg"])
@pytest.mark.parametrize("first", [False, True])
def test_gradients_come_in_the_images_own_order(first, defence):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).integers(100, size=(60, 8, 8, 3)).astype(np.uint8)
    x[y == 1, :4, :, 2] += 150
    x = np.moveaxis(x, -1, 1) if first else x
    quick = {"records": 2, "iterations": 1, "param": {"epochs": 5}, "jobs": 1, "quiet": True}
    network = leakgauge.robustness("logistic", (x, y), defence=defence, **quick).model
    model = network.as_target("cpu").fitted(Records(x=x, y=y, classes=np.arange(2)))
    weights = next(model.network.parameters()).detach().numpy().reshape(2, 3, 8, 8)
    expected = weights[1] - weights[0] if first else np.moveaxis(weights[1] - weights[0], 0, -1)
    np.testing.assert_allclose(pixel_gradients(model, x[:2])[1], expected.ravel(), atol=1e-6)
