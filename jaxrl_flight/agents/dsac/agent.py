"""DSAC's distributional critic. The rest of the algorithm is SAC's."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxrl_flight.agents.dsac.spec import DsacSettings
from jaxrl_flight.agents.sac.agent import SoftActorCritic
from jaxrl_flight.agents.sac.state import SoftState
from jaxrl_flight.losses.distortions import DISTORTIONS
from jaxrl_flight.losses.quantile import quantile_huber_loss, stratified_fractions
from jaxrl_flight.losses.td import lowest
from jaxrl_flight.networks.actor import sample_squashed
from jaxrl_flight.types import Batch, Hyper, Network, PyTree


@dataclass(frozen=True)
class DistributionalCritic:
    """An implicit quantile network Z(s, a, τ) of the return, with a distortion risk measure."""

    settings: DsacSettings
    network: Network

    def init(self, key: jax.Array, observation: jax.Array, action: jax.Array) -> PyTree:
        """Initialise one quantile network from example inputs, and return its parameters."""
        return self.network.init(key, observation, action, jnp.zeros(1))

    def returns(
        self, params: PyTree, observation: jax.Array, action: jax.Array, key: jax.Array
    ) -> jax.Array:
        """Predict the return's quantiles Z(s, a, τ) at random τ, as [batch, num_quantiles]."""
        fractions = stratified_fractions(key, self.settings.num_quantiles)
        return self.network.apply(params, observation, action, fractions)

    def loss(
        self, params: PyTree, batch: Batch, targets: jax.Array, key: jax.Array, hyper: Hyper
    ) -> tuple[jax.Array, jax.Array]:
        """Return the quantile Huber loss and the mean of the quantiles, each of shape [batch].

        `targets` holds samples of the target return, of shape [batch, sample].
        """
        fractions = stratified_fractions(key, self.settings.num_quantiles)
        quantiles = self.network.apply(params, batch.observation, batch.action, fractions)
        losses = quantile_huber_loss(quantiles.T, fractions, targets.T, hyper["huber_threshold"])
        return losses, quantiles.mean(axis=1)

    def utility(
        self,
        params: PyTree,
        observation: jax.Array,
        action: jax.Array,
        key: jax.Array,
        hyper: Hyper,
    ) -> jax.Array:
        """Estimate the risk measure E_τ Z(s, a, g(τ)) for the distortion g, of shape [batch]."""
        count = self.settings.num_actor_quantiles or self.settings.num_quantiles
        distort = DISTORTIONS[self.settings.risk_distortion]
        fractions = distort(stratified_fractions(key, count), hyper.get("risk_measure"))
        return self.network.apply(params, observation, action, fractions).mean(axis=-1)


class Dsac(SoftActorCritic):
    """Soft actor-critic with distributional critics, which can predict a return's quantiles."""

    critic: DistributionalCritic

    def forecast(
        self,
        state: SoftState,
        observation: jax.Array,
        levels: jax.Array,
        key: jax.Array,
        hyper: Hyper,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Sample an action, and predict the distribution of the soft return that follows it.

        Returns the action, its entropy bonus −α log π(a|s), and the twin critics' joint
        quantiles at the probabilities `levels`.
        """
        action, log_prob = sample_squashed(key, *self.actor.apply(state.actor.params, observation))
        network = self.critic.network
        twins = [network.apply(one, observation, action, levels) for one in state.critics.params]
        return action, -state.alpha(hyper) * log_prob, self._joined(twins)

    def _joined(self, twins: list[jax.Array]) -> jax.Array:
        is_mean = self.critic.settings.twin_target == "mean"
        return (twins[0] + twins[1]) / 2 if is_mean else lowest(twins)
