"""The arithmetic of a run: budgets in environment steps, as whole iterations of the loop."""

from dataclasses import dataclass

from envs_jax.settings import InputError
from jaxrl_flight.config.agents import AgentSettings
from jaxrl_flight.config.run import RunSettings

# The compiled loop counts iterations and updates in int32. Steps are counted on the host.
MAX_COUNT = 2**31 - 1


@dataclass(frozen=True)
class Plan:
    """An iteration is one decision in every environment, then `updates_per_iteration` updates.

    The first `offline_iterations` make only the updates. Of those that follow, the first
    `warmup_iterations - 1` make only the decision.
    """

    num_envs: int
    action_hold: int
    batch_size: int
    updates_per_iteration: int
    replay_rows: int
    offline_iterations: int
    warmup_iterations: int
    total_iterations: int
    eval_iterations: int
    save_iterations: int

    @property
    def replay_capacity(self) -> int:
        return self.replay_rows * self.num_envs

    @property
    def steps_per_iteration(self) -> int:
        return self.num_envs * self.action_hold

    def env_steps(self, iterations: int) -> int:
        """Environment steps per seed after so many iterations."""
        return max(0, iterations - self.offline_iterations) * self.steps_per_iteration

    def updates(self, iterations: int) -> int:
        """Updates per seed after so many iterations."""
        offline = min(iterations, self.offline_iterations)
        online = max(0, iterations - offline - self.warmup_iterations + 1)
        return (offline + online) * self.updates_per_iteration

    def next_due(self, iterations: int, period: int) -> int:
        """The next iteration at which periodic work is due. It is counted from the first step."""
        return iterations - (iterations - self.offline_iterations) % period + period


def make_plan(run: RunSettings, agent: AgentSettings) -> Plan:
    """Fill in the sizes that follow `num_envs`, and round each up to whole iterations.

    Nothing but the end depends on `total_steps`, so that a run can be extended.
    """
    steps_per_iteration = run.num_envs * agent.action_hold

    def iterations(steps: int | None, default: int) -> int:
        return max(1, default if steps is None else _divide_up(steps, steps_per_iteration))

    updates = agent.updates_per_step or min(run.num_envs, 32)
    capacity = agent.replay_capacity or max(100_000, 64 * run.num_envs)
    offline = _divide_up(agent.offline_updates, updates)
    warmup = iterations(agent.warmup_steps, max(8, _divide_up(1000, run.num_envs)))
    default_total = warmup - 1 + _divide_up(agent.decay_updates, updates)
    online = 0 if run.total_steps == 0 else iterations(run.total_steps, default_total)
    eval_iterations = iterations(run.eval_every, _divide_up(default_total, run.num_evaluations))
    plan = Plan(
        num_envs=run.num_envs,
        action_hold=agent.action_hold,
        batch_size=agent.batch_size,
        updates_per_iteration=updates,
        replay_rows=_divide_up(capacity, run.num_envs),
        offline_iterations=offline,
        warmup_iterations=warmup,
        total_iterations=offline + online,
        eval_iterations=eval_iterations,
        save_iterations=iterations(run.save_every, _divide_up(default_total, 5)),
    )
    if plan.updates(plan.total_iterations) == 0:
        raise InputError(
            f"total_steps = {run.total_steps:,} is too small for one update: the warm-up takes "
            f"{warmup * steps_per_iteration:,} steps. Raise total_steps, or lower num_envs or "
            "agent.warmup_steps"
        )
    if max(plan.total_iterations, plan.updates(plan.total_iterations)) > MAX_COUNT:
        raise InputError(
            f"total_steps = {plan.env_steps(plan.total_iterations):,} needs more than the limit "
            f"of {MAX_COUNT:,} updates. Lower it, or raise num_envs"
        )
    return plan


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
