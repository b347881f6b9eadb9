"""The summary and the plots that a finished run leaves in its folder."""

import json
from collections.abc import Mapping, Sequence

from jaxrl_flight.config import Config
from jaxrl_flight.reports.assessment import Assessment
from jaxrl_flight.reports.plots import plot_learning_curve
from jaxrl_flight.runs.folder import RunFolder
from jaxrl_flight.runs.writing import write_whole, writing


def write_report(
    folder: RunFolder,
    config: Config,
    assessment: Assessment | None,
    divergences: Sequence[str],
    machine_counts: Mapping[str, int],
) -> None:
    plan = config.plan
    summary = {
        "agent": config.agent_name,
        "env": config.env_name,
        "env_steps": plan.env_steps(plan.total_iterations),
        "updates": plan.updates(plan.total_iterations),
        "updates_per_transition": plan.updates_per_transition,
        "divergences": list(divergences),
        **({"machine": dict(machine_counts)} if machine_counts else {}),
        **(assessment.as_json() if assessment else {}),
    }
    title = f"{config.agent_name} on {config.env_name}"
    with writing(folder.path / "*.png"):
        plot_learning_curve(folder.metrics_file, title, folder.path / "learning_curve.png")
        if assessment and assessment.task:
            assessment.task.plot(folder.metrics_file, config.agent_name, folder.path)
    # Last, since it stands for a finished run.
    write_whole(folder.summary_file, json.dumps(summary, indent=2) + "\n")
