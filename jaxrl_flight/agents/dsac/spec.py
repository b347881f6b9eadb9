"""DSAC's settings, tuned defaults and search space."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from pydantic import NonNegativeFloat, PositiveFloat

from envs_jax.settings import InputError
from jaxrl_flight.agents.sac.spec import ON_AIRCRAFT, ON_B747, ON_CLIMB, ON_LINEAR, SEARCH
from jaxrl_flight.config.agents.base import Size
from jaxrl_flight.config.agents.soft import SoftSettings
from jaxrl_flight.config.agents.spec import CONTINUOUS, AgentSpec, log_range

# Each makes the agent risk-averse, but for cpw, whose 0.71 is the fit to human choices.
DEFAULT_RISK_MEASURE = {"cvar": 0.25, "wang": -0.75, "cpw": 0.71}
# A Huber threshold near the returns' spread draws the quantiles together. The lower of two
# critics is biased, which a horizon of ten steps does not need.
CALIBRATED = {"huber_threshold": 0.01, "twin_target": "mean"}


@dataclass(frozen=True, kw_only=True)
class DsacSettings(SoftSettings):
    """Distributional soft actor-critic (Ma et al. 2020): SAC with implicit quantile critics."""

    # A parameter that is risk-averse under one distortion is risk-seeking under another.
    dependents: ClassVar = {"risk_distortion": ("risk_measure",)}

    caps_spatial_weight: NonNegativeFloat | None = 0.03
    caps_temporal_weight: NonNegativeFloat | None = 0.3
    quantile_layers: tuple[Size, ...] = ()
    """Widths of a critic's hidden layers after the product with the quantile embedding.
    They run once per quantile. With none, the head is linear."""
    tail_terms: bool = True
    """Give the critics outputs of their own for the tails of the return's distribution."""
    num_quantiles: Size = 8
    """Quantile fractions τ sampled for the critic loss: IQN's N and N′."""
    num_actor_quantiles: Size | None = None
    """Quantile fractions sampled for the actor loss: IQN's K. None: num_quantiles."""
    embedding_dim: Size = 32
    """Number of cosine basis functions that embed a quantile fraction τ."""
    huber_threshold: PositiveFloat = 1.0
    """κ of the quantile Huber loss, in units of return."""
    twin_target: Literal["min", "mean"] = "min"
    """How the twin critics' quantiles are joined in the target. min guards against
    overestimation, as in clipped double Q-learning, and biases the distribution downwards."""
    risk_distortion: Literal["neutral", "cvar", "cpw", "wang"] = "neutral"
    """Distortion risk measure of the return that the actor maximises (Dabney et al. 2018):
    the mean, conditional value at risk, cumulative probability weighting or Wang's."""
    risk_measure: float | None = None
    """The parameter η of risk_distortion, as in IQN. cvar: the worst fraction of returns. wang:
    risk-averse below 0. cpw: the exponent of the probability weighting. None: 0.25, -0.75 and
    0.71."""

    def resolved(self) -> Self:
        """Return a copy whose `risk_measure` is the distortion's default if it was None.

        A value outside the distortion's range raises an InputError.
        """
        super().resolved()
        distortion = self.risk_distortion
        measure = self.risk_measure
        if measure is None:
            return replace(self, risk_measure=DEFAULT_RISK_MEASURE.get(distortion))
        if distortion == "neutral":
            raise InputError(
                f"agent.risk_measure = {measure} does nothing while agent.risk_distortion is "
                "neutral. Choose cvar, wang or cpw"
            )
        if distortion == "cvar" and not 0 < measure <= 1:
            raise InputError(f"agent.risk_measure = {measure}: for cvar it should be in (0, 1]")
        if distortion == "cpw" and measure < 0.28:
            raise InputError(
                f"agent.risk_measure = {measure}: for cpw it should be at least 0.28, "
                "below which the distortion is not monotone"
            )
        return self


DSAC = AgentSpec(
    "jaxrl_flight.agents.dsac:dsac",
    DsacSettings,
    "b747",
    CONTINUOUS,
    tuned={
        "b747": {
            "num_envs": 4096,
            "num_evaluations": 10,
            # Harder than the tests, which leaves margins for the largest steps.
            "env": {"dt": 0.02, "delay_s": (0.0, 0.08), "model_error": 0.4, "fault_share": 0.65},
            "agent": {
                **ON_B747,
                **CALIBRATED,
                "num_quantiles": 16,
                "final_rate_share": 0.01,
                "n_step": 2,
                "decay_updates": 10_000,
                "caps_temporal_weight": 1.0,
            },
        },
        "aircraft": {"num_envs": 1024, "agent": ON_AIRCRAFT | {"huber_threshold": 0.1}},
        "climb": {
            "num_envs": 1024,
            # A longer return brings more of a rare stall into the lowest quantiles at each backup.
            "agent": ON_CLIMB | CALIBRATED | {"num_quantiles": 16, "n_step": 10},
        },
        "linear": {"num_envs": 1024, "agent": ON_LINEAR | CALIBRATED},
    },
    former_values={"tail_terms": False},
    search=SEARCH | {"caps_temporal_weight": log_range(0.01, 3.0)},
)
