"""The protocol by which an environment adds its own tests to a report. Nothing here imports JAX."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from envs_jax import InputError
from jaxrl_flight.reports.options import Option
from jaxrl_flight.reports.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxrl_flight.config import Config
    from jaxrl_flight.policy.controller import Policy
    from jaxrl_flight.runs.folder import RunFolder
    from jaxrl_flight.runs.setup import Environment
    from jaxrl_flight.runs.trained_run import TrainedRun
    from jaxrl_flight.training.environments import TracedEnv

Built = TypeVar("Built")


@dataclass(frozen=True)
class Subject:
    """The input of a test suite: a run's trained policies, and the environment to test in."""

    run: "TrainedRun"
    """The policies, and in `run.config` the settings that they were trained with."""
    environment: "Environment"
    config: "Config"
    """Its `env_name` and `env` describe `environment`, which may differ from the training one."""
    episodes: int
    """How many episodes to evaluate each policy on."""
    folder: "RunFolder | None" = None
    """The run folder, or None for a policy that was given as an object."""
    overridden: Collection[str] = ()
    """The names of the environment's settings that the caller gave for this evaluation."""
    announce: Callable[[str], None] = lambda stage: None
    """Call it with a few words at the start of each slow stage, to show progress."""
    _kept: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def policies(self) -> dict[str, "Policy"]:
        """Each seed's policy, by a label such as "seed 0"."""
        first = self.run.config.run.seed
        return {f"seed {seed}": self.run.policy(seed - first) for seed in self.run.params_by_seed()}

    @property
    def traced(self) -> "TracedEnv":
        """The gymnax environment, as `.env`, `.params` and `.spaces`.

        Raises:
            InputError: The environment is stepped on the host.
        """
        from jaxrl_flight.training.environments import TracedEnv

        if not isinstance(self.environment, TracedEnv):
            raise InputError(f"this report needs a gymnax environment, not {self.config.env_name}")
        return self.environment

    def once(self, build: Callable[["Subject"], Built]) -> Built:
        """Return `build(self)`, which is kept for this subject and its copies with other policies.

        It suits compiled tests that take a policy's parameters as an argument.
        """
        if build not in self._kept:
            self._kept[build] = build(self)
        return self._kept[build]

    def metrics(self) -> "pd.DataFrame | None":
        """Return the run's metrics.csv as a DataFrame, or None if there is no such file."""
        import pandas as pd

        path = self.folder and self.folder.metrics_file
        return pd.read_csv(path) if path and path.is_file() else None


@dataclass(frozen=True, kw_only=True)
class Section:
    """A test suite's part of a report: tables, JSON data, notes, figures and verdicts.

    Every field is optional, and `first + second` joins two sections.
    """

    tables: Sequence[TextTable] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    """Entries for the top level of report.json, or of summary.json at the end of training."""
    notes: Sequence[str] = ()
    """Sentences that say how the tests were made."""
    figures: Mapping[str, "Figure"] = field(default_factory=dict)
    """matplotlib figures by name. Each is saved as NAME.png."""
    animations: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of GIF files by name. Each is shown on the page, and saved as NAME.gif."""
    verdicts: Mapping[str, bool] = field(default_factory=dict)
    """Whether each requirement is met, by its name. A command exits with 1 unless all are."""
    default_verdicts: Mapping[str, bool] = field(default_factory=dict)
    """Likewise for requirements that the user did not state, which leave the exit status alone."""
    verdict_tables: Sequence[TextTable] = ()
    """Tables of the verdicts, with which the report opens."""
    reasons: Sequence[str] = ()
    """Sentences that say why a requirement is not met."""
    heading: str = ""
    """What was controlled, such as the plant's name, to begin the report's title."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of further files to save beside report.html, by name."""
    shows_outcomes: bool = False
    """Whether `tables` give the rates of the environment's `outcomes`, so the scores need not."""

    def __add__(self, other: "Section") -> "Section":
        return Section(
            tables=[*self.tables, *other.tables],
            data={**self.data, **other.data},
            notes=[*self.notes, *other.notes],
            figures={**self.figures, **other.figures},
            animations={**self.animations, **other.animations},
            verdicts={**self.verdicts, **other.verdicts},
            default_verdicts={**self.default_verdicts, **other.default_verdicts},
            verdict_tables=[*self.verdict_tables, *other.verdict_tables],
            reasons=[*self.reasons, *other.reasons],
            heading=self.heading or other.heading,
            files={**self.files, **other.files},
            shows_outcomes=self.shows_outcomes or other.shows_outcomes,
        )


@runtime_checkable
class Suite(Protocol):
    """The protocol for an environment's own tests of a policy, such as step responses."""

    @property
    def options(self) -> Sequence[Option]:
        """The options that the suite's `evaluate` method takes."""

    def summarise(self, subject: Subject) -> Section:
        """Run the quick tests for the end of training, and return their section of the report."""

    def evaluate(self, subject: Subject, options: Mapping[str, Any]) -> Section:
        """Run all the suite's tests, and return their section of the report.

        `options` maps each option's name to its validated value, or to its default.
        """


@runtime_checkable
class Prepares(Protocol):
    """A `Suite` that can compile its summary's tests in another thread, while training goes on."""

    def prepare(self, subject: Subject) -> None:
        """Compile what `summarise` will run, and keep it by `subject.once`."""


@dataclass(frozen=True)
class FunctionSuite:
    """A `Suite` made of one function, which runs both after training and in `evaluate`."""

    function: Callable[[Subject], Section]
    options: Sequence[Option] = ()

    def summarise(self, subject: Subject) -> Section:
        """Return `function(subject)`, the report section for the end of training."""
        return self.function(subject)

    def evaluate(self, subject: Subject, options: Mapping[str, Any]) -> Section:
        """Return `function(subject)`, the report section for an evaluation. Ignores `options`."""
        return self.function(subject)
