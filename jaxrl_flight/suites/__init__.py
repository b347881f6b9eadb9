"""The built-in suites of tests, and how an environment's are found and run.

This module imports no JAX, so that `evaluate --help` can list the suites' options at once.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from envs_jax.importing import import_named
from envs_jax.registry import all_envs, find_env
from envs_jax.settings import InputError, look_up
from jaxrl_flight.reports.options import Option
from jaxrl_flight.reports.suite import FunctionSuite, Prepares, Section, Subject, Suite
from jaxrl_flight.reports.threads import in_threads, stop_if_abandoned
from jaxrl_flight.suites.flight.options import OPTIONS as FLIGHT_OPTIONS
from jaxrl_flight.suites.steering.options import OPTIONS as STEERING_OPTIONS
from jaxrl_flight.suites.tracking.options import OPTIONS as TRACKING_OPTIONS

if TYPE_CHECKING:
    from jaxrl_flight.config import Config
    from jaxrl_flight.reports.report import Report
    from jaxrl_flight.training.environments import TracedEnv

# Where each suite is, and its options.
BUILT_IN: dict[str, tuple[str, Sequence[Option]]] = {
    "tracking": (f"{__name__}.tracking.suite:TRACKING", TRACKING_OPTIONS),
    "pitch": (f"{__name__}.tracking.suite:PITCH", TRACKING_OPTIONS),
    "flight": (f"{__name__}.flight.suite:FLIGHT", FLIGHT_OPTIONS),
    "steering": (f"{__name__}.steering.suite:STEERING", STEERING_OPTIONS),
    "transfer": (f"{__name__}.transfer.suite:TRANSFER", ()),
}


def find_suite(report: Any) -> Suite:
    """Return the test suite that an environment's `report` attribute specifies.

    `report` is a built-in suite's name, an import path `module:name`, a `Suite` or its class, or a
    function from a `Subject` to a `Section`.
    """
    if isinstance(report, str) and ":" in report:
        report = import_named(report)
    elif isinstance(report, str):
        report = pkgutil.resolve_name(look_up("report", report, BUILT_IN)[0])
    if isinstance(report, type):
        report = report()
    if isinstance(report, Suite):
        return report
    if callable(report):
        return FunctionSuite(report)
    raise InputError(
        f"report = {report!r:.60}: it should be a function from a Subject to a Section, or have "
        "options, summarise and evaluate"
    )


def known_options() -> dict[Option, list[str]]:
    """Map each option of the registered environments' test suites to those environments' names.

    Of several options with one name, the first stands for all.
    """
    found: dict[Option, list[str]] = {}
    by_name: dict[str, Option] = {}
    for name, entry in all_envs().items():
        if isinstance(entry.report, str) and entry.report in BUILT_IN:
            options = BUILT_IN[entry.report][1]
        else:
            options = find_suite(entry.report).options if entry.report else ()
        for option in options:
            found.setdefault(by_name.setdefault(option.name, option), []).append(name)
    return found


@contextmanager
def preparing_report(subject: Subject) -> Iterator[None]:
    """Import and compile what the summary of `subject` needs, in a thread, during the block.

    `subject` may have any parameters. A copy of it with the trained policies then compiles no test.
    An error in the thread is dropped, since making the report meets it again.
    """

    def prepare() -> None:
        importlib.import_module("jaxrl_flight.reports.run_report")
        for suite in _suites_of(subject):
            if isinstance(suite, Prepares):
                stop_if_abandoned()
                suite.prepare(subject)

    with in_threads() as pool:
        prepared = pool.submit(prepare)
        yield
        wait([prepared])


def make_report(
    subject: Subject,
    options: Mapping[str, Any] | None = None,
    play_all: Callable[..., Any] | None = None,
) -> "Report":
    """Run the environment's test suites, score the policies, and return the `Report`.

    Args:
        subject: The policies and the environment. The scores come from held-out episodes.
        options: The options given for a full evaluation. None asks for the quick summary that ends
            a training run.
        play_all: The compiled episodes of training's evaluations, to play the held-out ones with.

    Raises:
        InputError: An option belongs to none of the environment's suites, or its value is invalid.
    """
    from jaxrl_flight.reports.report import Report
    from jaxrl_flight.reports.scores import SeedScore, score_held_out
    from jaxrl_flight.runs.setup import spaces_of

    run = subject.run
    if run.new_task is not None and not spaces_of(subject.environment).feature_size:
        raise InputError('task weights need a compiled environment with info["features"]')
    suites = _suites_of(subject)
    if options is None:
        tests = [partial(suite.summarise, subject) for suite in suites]
    else:
        values = zip(suites, _checked(options, suites), strict=True)
        tests = [partial(suite.evaluate, subject, one) for suite, one in values]
    with in_threads() as pool:
        # On the host the suites come first: they check their input, and nothing may be refused
        # once a real machine has moved.
        score: Callable[[], list[SeedScore]] = partial(score_held_out, subject, play_all)
        if suites and not subject.config.on_host:
            score = pool.submit(score).result
        sections = [test() for test in tests]
        for section in sections:
            if not isinstance(section, Section):
                raise InputError(f"a report should return a Section, not {type(section).__name__}")
        subject.announce(f"Evaluating on {subject.episodes:,} episodes")
        scores = score()
    whole = sum(sections, _warnings(subject))
    title = f"{run.config.agent_name} on {subject.config.env_name}"
    return Report(f"{whole.heading}: {title}" if whole.heading else title, scores, whole)


def _warnings(subject: Subject) -> Section:
    """What the environment says that a reader of its results must know."""
    from jaxrl_flight.training.environments import Declarations

    warnings = () if subject.config.on_host else Declarations.of(subject.traced.env).report_warnings
    notes = [f"Warning: {warning}" for warning in warnings]
    return Section(notes=notes, data={"warnings": list(warnings)} if warnings else {})


def check_host_options(env_name: str, options: Mapping[str, Any]) -> None:
    """Validate evaluation options against a Gymnasium environment's test suite.

    The environment is not created, so InputError is raised before any hardware is connected to.
    """
    report = find_env(env_name).report
    _checked(options, [find_suite(report)] if report else [])


def check_requirements(config: "Config", traced: "TracedEnv | None") -> None:
    """Read and print the requirements of a run that is about to start, if it has any.

    `traced` is its gymnax environment, or None if it has none.

    Raises:
        InputError: They are invalid, do not fit the plant, or nothing would test them.
    """
    if not config.run.requirements:
        return
    suites = _suites_for(config.env_name, traced) if traced else []
    if not any(option.name == "requirements" for suite in suites for option in suite.options):
        raise InputError(
            f"--requirements does nothing on {config.env_name}, whose report has no such tests. "
            "They are for tracking a command, as on linear, nonlinear, aircraft or b747"
        )
    requirements = config.read_requirements()
    if isinstance(config.run.requirements, str):
        requirements.print_as_read_from(config.run.requirements)
    if traced:
        requirements.check_suits(traced.env)


def _suites_of(subject: Subject) -> list[Suite]:
    return _suites_for(subject.config.env_name, None if subject.config.on_host else subject.traced)


def _suites_for(env_name: str, traced: "TracedEnv | None") -> list[Suite]:
    """The registered suite or else the class's own, and with features the transfer suite."""
    reports = [find_env(env_name).report]
    if traced:
        reports[0] = reports[0] or getattr(traced.env, "default_report", None)
        if traced.spaces.feature_size and reports[0] != "transfer":
            reports.append("transfer")
    return [find_suite(report) for report in reports if report]


def _checked(given: Mapping[str, Any], suites: Sequence[Suite]) -> list[dict[str, Any]]:
    """For each suite, the values of all its options."""
    given = {name: value for name, value in given.items() if value is not None}
    taken = {option.name: option for suite in suites for option in suite.options}
    for name in (name for name in given if name not in taken):
        known = known_options()
        option = look_up("option", name, {one.name: one for one in known} | taken)
        places = "environments" if len(known[option]) > 1 else "environment"
        raise InputError(
            f"{option.flag} does nothing outside the {places} {' and '.join(known[option])}"
        )
    return [
        {
            option.name: option.checked(given[option.name])
            if option.name in given
            else option.default
            for option in suite.options
        }
        for suite in suites
    ]
