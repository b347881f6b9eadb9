"""Two tests of a controller that share no cases with its design: rest, and held-out error."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from envs_jax.tracking.disturbances import Fault
from envs_jax.tracking.model import Model
from envs_jax.tracking.plant import HasEquilibria
from jaxrl_flight.compiling import jit_to_simulate
from jaxrl_flight.suites.tracking.simulation import ControlLaw, Draws, LoopState, Scenario
from jaxrl_flight.training.keys import Stream, stream_key

GAINS = (0.53, 1.9)
# Of the travel from trim to either end, as an action is.
OFFSET_SHARE = 0.05
# Of the largest command.
REST_BAND = 0.02
EPISODES = 256
HELD_OUT_SEED = 1_000_003


class Case(NamedTuple):
    """A step at one operating point. The plant gets gains · actuator positions + offsets."""

    point: Any
    command: Any
    gains: Any
    offsets: Any


class RestTest:
    """The largest steps of each output, with an offset at each input in turn from half-way.

    Each is flown at nominal gain, and with each input's gain in turn at `factors`. A case is left
    out if the actuators cannot hold its command at rest, before or after the offset.
    """

    def __init__(
        self, scenario: Scenario, factors: Sequence[float], offset_share: float = OFFSET_SHARE
    ) -> None:
        self._scenario = scenario = scenario.nominal()
        model = scenario.env.model
        steps = np.diag(scenario.env.scales.commands)
        offsets = np.diag(offset_share * model.input_limits)
        ones = np.ones(len(offsets))
        gains = [ones, *(row for gain in factors for row in ones + np.diag((gain - 1) * ones))]
        cases = []
        for step in itertools.product(range(len(model.points)), [*steps, *-steps], gains):
            if can_hold(model, case := Case._make((*step, 0 * ones))):
                cases += [case._replace(offsets=one) for one in (*offsets, *-offsets)]
        self._cases = [case for case in cases if can_hold(model, case)]
        total = len(model.points) * 2 * len(steps) * len(gains) * 2 * len(offsets)
        self._skipped = total - len(self._cases)
        self._residuals = jit_to_simulate(jax.vmap(self._residual, (None, 0)), briefly=True)

    def measure(self, law: ControlLaw) -> dict[str, Any]:
        """The worst residual as a share of the largest command, its case, and counts of cases."""
        counts = {"rest_cases": len(self._cases), "rest_skipped": self._skipped}
        if not self._cases:
            return {"rest_residual": None, "rest_failing": 0, **counts}
        residuals = np.asarray(
            self._residuals(law, Case(*map(np.array, zip(*self._cases, strict=True))))
        )
        worst = self._cases[residuals.argmax()]._asdict()
        return {
            "rest_residual": residuals.max(),
            "rest_failing": int((residuals > REST_BAND).sum()),
            **counts,
            "rest_worst_case": {name: np.round(one, 4).tolist() for name, one in worst.items()},
        }

    def _residual(self, law: ControlLaw, case: Case) -> jax.Array:
        """The largest error in the last eighth, or infinity if an output passes its limit."""
        samples, env = self._scenario.steps, self._scenario.env
        has_stepped = jnp.arange(samples + 1) > samples // 8
        scenario = self._scenario.on_plant(case.point)
        scenario = scenario.following(has_stepped[:, None] * case.command)

        def step(now: LoopState, has_offset: jax.Array) -> tuple[LoopState, Any]:
            offsets = has_offset * case.offsets / scenario.params.actuator.position_limit
            fault = Fault(jnp.float32(0), 1 - case.gains, offsets, jnp.zeros_like(offsets))
            faulty = now.env.replace(conditions=now.env.conditions._replace(fault=fault))
            after, sample = scenario.step(law, now._replace(env=faulty))
            after = after._replace(env=after.env.replace(conditions=now.env.conditions))
            return after, (sample.info["output"] - sample.info["reference"], sample.terminated)

        first = scenario.start(law, jax.random.key(0))
        _, (errors, lost) = jax.lax.scan(step, first, jnp.arange(samples) >= samples // 2)
        residual = jnp.abs(errors[-scenario.tail_steps :] / env.scales.commands).max()
        return jnp.where(lost.any() | ~jnp.isfinite(errors).all(), jnp.inf, residual)


def can_hold(model: Model, case: Case) -> bool:
    """Whether the plant has an equilibrium on the command, with the actuators within travel."""
    system, inputs, command = model.points[case.point], 0 * case.gains, case.command
    if isinstance(model.dynamics, HasEquilibria):
        if (rest := model.dynamics.at_rest(command)) is None:
            return False
        system, inputs, command = rest.linearisation.system, rest.inputs, 0 * command
    reach = model.command_range * model.input_limits * case.gains + case.offsets - inputs
    balance = np.vstack([system.a_b, np.hstack([system.c, system.d])])
    return scipy.optimize.linprog(
        np.zeros(balance.shape[1]),
        A_eq=balance,
        b_eq=np.append(np.zeros(len(system.a)), command),
        bounds=[(None, None)] * len(system.a) + reach.T.tolist(),
    ).success


class HeldOutErrors:
    """The mean |error| as a share of the largest command, on the environment's own episodes."""

    def __init__(self, scenario: Scenario) -> None:
        keys = jax.random.split(
            stream_key(jax.random.key(HELD_OUT_SEED), Stream.HELD_OUT), EPISODES
        )
        draws = jit_to_simulate(jax.vmap(scenario.draw), briefly=True)(keys)
        self._draws = {"error": draws}
        if "step" in (kinds := getattr(scenario.params.reference, "kinds", ())):
            drawn = draws.env.drawn_reference
            drawn = drawn._replace(kind_index=jnp.full_like(drawn.kind_index, kinds.index("step")))
            self._draws["step_error"] = draws._replace(env=draws.env.replace(drawn_reference=drawn))

        def episode(law: ControlLaw, draws: Draws) -> tuple[jax.Array, jax.Array]:
            response = scenario.simulate_drawn(law, draws)[1]
            errors = jnp.abs(response.output - response.reference) / scenario.env.scales.commands
            return errors.mean(), response.past_limit[-1]

        self._episodes = jit_to_simulate(jax.vmap(episode, (None, 0)), briefly=True)

    def measure(self, law: ControlLaw) -> dict[str, Any]:
        """The error for the environment's mix of references, and for steps if it has those."""
        found: dict[str, Any] = {}
        for name, draws in self._draws.items():
            errors, lost = jax.device_get(self._episodes(law, draws))
            found |= {name: errors.mean(), f"{name}_lost_episodes": int(lost.sum())}
        return found
