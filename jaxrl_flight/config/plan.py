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

    Updates begin in iteration `warmup_iterations`, counted from 1.
    """

    num_envs: int
    action_hold: int
    batch_size: int
    updates_per_iteration: int
    replay_rows: int
    warmup_iterations: int
    total_iterations: int
    eval_iterations: int
    save_iterations: int

    @property
    def replay_capacity(self) -> int:
        return self.replay_rows * self.num_envs

    def env_steps(self, iterations: int) -> int:
        """Environment steps per seed after so many iterations."""
        return iterations * self.num_envs * self.action_hold

    def updates(self, iterations: int) -> int:
        """Updates per seed after so many iterations."""
        return max(0, iterations - self.warmup_iterations + 1) * self.updates_per_iteration


def make_plan(run: RunSettings, agent: AgentSettings) -> Plan:
    """Fill in the sizes that follow `num_envs`, and round each up to whole iterations.

    Nothing but the end depends on `total_steps`, so that a run can be extended.
    """
    steps_per_iteration = run.num_envs * agent.action_hold

    def iterations(steps: int | None, default: int) -> int:
        return max(1, default if steps is None else _divide_up(steps, steps_per_iteration))

    updates = agent.updates_per_step or min(run.num_envs, 32)
    capacity = agent.replay_capacity or max(100_000, 64 * run.num_envs)
    warmup = iterations(agent.warmup_steps, max(8, _divide_up(1000, run.num_envs)))
    default_total = warmup - 1 + _divide_up(agent.decay_updates, updates)
    eval_iterations = iterations(run.eval_every, _divide_up(default_total, 20))
    plan = Plan(
        num_envs=run.num_envs,
        action_hold=agent.action_hold,
        batch_size=agent.batch_size,
        updates_per_iteration=updates,
        replay_rows=_divide_up(capacity, run.num_envs),
        warmup_iterations=warmup,
        total_iterations=iterations(run.total_steps, default_total),
        eval_iterations=eval_iterations,
        save_iterations=iterations(run.save_every, 4 * eval_iterations),
    )
    if plan.total_iterations < warmup:
        raise InputError(
            f"total_steps = {run.total_steps:,} is too small for one update: the warm-up takes "
            f"{plan.env_steps(warmup):,} steps. Raise total_steps, or lower num_envs or "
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
