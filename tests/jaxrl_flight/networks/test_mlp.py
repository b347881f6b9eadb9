import flax.linen as nn
import jax
import numpy as np

from jaxrl_flight.networks.mlp import NormalisedDense


def test_centred_weights_give_flaxs_layer_norm():
    random, layer = np.random.default_rng(0), NormalisedDense(5)
    inputs = np.float32(random.normal(size=(7, 3)))
    shapes = jax.eval_shape(layer.init, jax.random.key(0), inputs)
    params = jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), shapes)
    own = params["params"]
    norm = {"params": {"scale": own["RMSNorm_0"]["scale"], "bias": own["shift"]}}
    expected = nn.LayerNorm().apply(norm, inputs @ own["kernel"] + own["bias"])
    np.testing.assert_allclose(layer.apply(params, inputs), expected, atol=1e-5)
