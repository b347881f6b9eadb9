import jax
import numpy as np
from scipy.special import expit

from jaxrl_flight.networks.quantile_critic import QuantileCritic


def test_the_shortcut_equals_a_hadamard_product_before_a_linear_head():
    random = np.random.default_rng(0)
    observation, action, levels = random.random((5, 3)), random.random((5, 1)), random.random(4)
    critic = QuantileCritic(widths=(6,), head_widths=(), embedding_dim=7)
    variables = critic.init(jax.random.key(0), observation, action, levels)
    variables = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), variables)
    params = variables["params"]

    def dense(layer, inputs):
        return inputs @ layer["kernel"] + layer["bias"]

    psi = np.maximum(
        0, dense(params["HiddenLayers_0"]["Dense_0"], np.hstack([observation, action]))
    )
    phi = expit(dense(params["Dense_0"], np.cos(np.pi * np.outer(levels, np.arange(1, 8)))))
    expected = (psi[:, None] * phi[None]) @ params["weights"] + params["bias"]
    actual = critic.apply(variables, observation, action, levels)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
