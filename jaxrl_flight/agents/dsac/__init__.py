"""Distributional soft actor-critic (Ma et al. 2020). docs/dsac.md has the equations."""

from typing import TYPE_CHECKING

from jaxrl_flight.agents.dsac.spec import DsacSettings

if TYPE_CHECKING:
    from jaxrl_flight.types import Agent, Network, Spaces


def dsac(
    settings: DsacSettings, spaces: "Spaces", actor: "Network" = None, critic: "Network" = None
) -> "Agent":
    """Build a distributional soft actor-critic agent, optionally with your own flax modules.

    Args:
        actor: `actor(observation)` gives the mean and the log standard deviation before tanh.
        critic: `critic(observation, action, fractions)` gives the return's quantiles at those
            fractions, of shape [batch, fraction].
    """
    from jaxrl_flight.agents.dsac.agent import DistributionalCritic, Dsac
    from jaxrl_flight.agents.sac.agent import default_actor
    from jaxrl_flight.networks.quantile_critic import QuantileCritic

    critic = critic or QuantileCritic(
        settings.critic_layers,
        settings.quantile_layers,
        settings.embedding_dim,
        settings.layer_norm,
        settings.tail_terms,
    )
    actor = actor or default_actor(settings, spaces)
    return Dsac(settings, spaces, actor, DistributionalCritic(settings, critic))
