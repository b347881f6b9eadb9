"""The report of an evaluation: held-out scores, and what the environment's suites found."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from envs_jax import InputError
from jaxrl_flight.reports.pages import Page
from jaxrl_flight.reports.plots import as_png
from jaxrl_flight.reports.scores import SeedScore, score_table
from jaxrl_flight.reports.suite import Section
from jaxrl_flight.reports.tables import TextTable, as_text
from jaxrl_flight.runs.writing import make_folder, replacing, writing


@dataclass(frozen=True, repr=False)
class Report:
    """The results of an evaluation, which print as tables and show figures in a notebook."""

    title: str
    """The plant's name if it has one, the agent and the environment."""
    scores: list[SeedScore]
    """Each seed's return on held-out episodes."""
    section: Section
    """The tables, figures and verdicts that are particular to the environment."""
    machine_counts: Mapping[str, int] = field(default_factory=dict)
    """A Gymnasium environment's counts of steps, resets and non-finite observations."""
    path: Path | None = None
    """The folder that `evaluate` wrote the report to, if any."""

    @property
    def tables(self) -> list[TextTable]:
        """The table of held-out returns, followed by the tables of the environment's tests."""
        return [score_table(self.scores, not self.section.shows_outcomes), *self.section.tables]

    @property
    def passed(self) -> bool:
        """Whether all the requirements that the user stated are met. True if there are none."""
        return all(self.section.verdicts.values())

    @property
    def verdict(self) -> str:
        """One line that names the failed requirements, or says that all are met.

        The line is empty if there are no requirements, stated or default.
        """
        if missed := self._missed:
            return f"Not met: {', '.join(missed)}"
        has_any = self.section.verdicts or self.section.default_verdicts
        return "All requirements are met" if has_any else ""

    @property
    def _missed(self) -> list[str]:
        defaults = {f"{name} (default)": met for name, met in self.section.default_verdicts.items()}
        return [name for name, met in {**self.section.verdicts, **defaults}.items() if not met]

    @cached_property
    def pictures(self) -> dict[str, bytes]:
        """Each figure as the contents of a PNG file, by its name."""
        return {name: as_png(figure) for name, figure in self.section.figures.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of report.json as a dict.

        For example, `["held_out"][0]["mean_return"]` is the first seed's mean return.
        """
        entries = {"held_out": [vars(score) for score in self.scores], **self.section.data}
        if self.machine_counts:
            entries["machine"] = dict(self.machine_counts)
        return json.loads(json.dumps(entries, default=_as_plain))

    def save(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Write report.html, report.json, figures and other files, and return the page's path.

        Raises:
            InputError: One of those files exists, and `overwrite` is false.
        """
        folder = Path(folder).expanduser()
        files = {f"{name}.png": png for name, png in self.pictures.items()}
        files |= {f"{name}.gif": gif for name, gif in self.section.animations.items()}
        files |= self.section.files
        files["report.json"] = (json.dumps(self.to_dict(), indent=2) + "\n").encode()
        files["report.html"] = self.page().as_document().encode()
        for name in files:
            if (folder / name).exists() and not overwrite:
                raise InputError(f"{folder / name} exists. To replace it, pass overwrite=True")
        with writing(folder):
            make_folder(folder)
        for name, contents in files.items():
            with replacing(folder / name) as partial:
                partial.write_bytes(contents)
        return folder / "report.html"

    def page(self) -> Page:
        """Return the report's title, verdict, notes, tables and figures as an HTML `Page`."""
        section = self.section
        return Page(
            title=self.title,
            verdict=self.verdict,
            failed=bool(self._missed),
            reasons=section.reasons,
            verdict_tables=section.verdict_tables,
            notes=section.notes,
            tables=self.tables,
            pictures=self.pictures,
            animations=section.animations,
        )

    def _repr_html_(self) -> str:
        return self.page().as_fragment()

    def __repr__(self) -> str:
        parts = [
            self.title,
            *map(as_text, self.tables),
            "\n".join(self.section.notes),
            *map(as_text, self.section.verdict_tables),
            "\n".join(self.section.reasons),
            self.verdict,
        ]
        return "\n\n".join(part for part in parts if part)


def _as_plain(value: Any) -> Any:
    """Let a suite put NumPy's and JAX's numbers and arrays in its data."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a report's data should be JSON or arrays, not {type(value).__name__}")
    return value.tolist()
