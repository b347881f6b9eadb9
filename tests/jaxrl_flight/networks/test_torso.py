import jax
import numpy as np
import pytest
import scipy.signal

from jaxrl_flight.config.stored import completed
from jaxrl_flight.networks.torso import Convolution, ImageTorso, channel_axis

KEY = jax.random.key(0)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (4, 2)])
def test_a_convolution_is_scipys_correlation(size, stride):
    image, layer = np.random.default_rng(0).normal(size=(9, 12, 2)), Convolution(1, size, stride)
    params = layer.init(KEY, image[None])
    kernel = np.reshape(params["params"]["Dense_0"]["kernel"], (size, size, 2))
    expected = scipy.signal.correlate(image, kernel, "valid")[::stride, ::stride]
    np.testing.assert_allclose(layer.apply(params, image[None])[0], expected, atol=1e-5)


def test_an_image_is_known_by_its_shape():
    images = {(10, 10, 4): 2, (10, 10, 10): 2, (96, 96, 3): 2, (4, 84, 84): 0, (28, 28): 2}
    assert {shape: channel_axis(shape) for shape in images} == images
    assert [channel_axis(shape) for shape in [(), (400,), (4, 17), (3, 3, 2)]] == [None] * 4


def test_channels_may_come_first_or_last_and_other_parts_pass_unchanged():
    image = np.random.default_rng(0).normal(size=(30, 26, 3))
    last, first = (ImageTorso((shape, (2,)), 4) for shape in [(30, 26, 3), (3, 30, 26)])
    params = last.init(KEY, np.zeros(image.size + 2))
    features = last.apply(params, np.append(image, [7, 8]))
    # 30 × 26 becomes 14 × 12 and then 12 × 10, with 8 channels.
    assert features.shape == (12 * 10 * 8 + 2,) and features[-2:].tolist() == [7, 8]
    np.testing.assert_allclose(
        first.apply(params, np.append(np.moveaxis(image, 2, 0), [7, 8])), features
    )


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_run_from_before_convolutions_keeps_its_dense_network(name):
    stored = completed({"agent": {"name": name}, "env": {"name": "Breakout-MinAtar"}})
    assert stored["agent"]["image_channels"] == 0
