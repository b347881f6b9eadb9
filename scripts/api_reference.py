"""Print docs/api.md, from the docstrings of the public names."""

import dataclasses
import functools
import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

import docstring_parser

import envs_jax
import jaxrl_flight
from envs_jax import aircraft, tracking
from jaxrl_flight import hooks

HOOKS = [name for name, one in vars(hooks).items() if inspect.getmodule(one) is hooks]
SECTIONS = {
    "`jaxrl_flight`": [f"jaxrl_flight:{name}" for name in jaxrl_flight.__all__],
    "`envs_jax`": [f"envs_jax:{name}" for name in envs_jax.__all__ if name != "InputError"],
    "What those return": [
        "jaxrl_flight.policy.controller:Policy",
        "jaxrl_flight.training.train:Train",
        "jaxrl_flight.evaluation.trajectory:Trajectory",
        "jaxrl_flight.api:Outcome",
        "jaxrl_flight.reports.report:Report",
        "jaxrl_flight.exporting:Export",
        "jaxrl_flight.evaluation.animation:Animation",
    ],
    "For writing a plant": [f"envs_jax.tracking:{name}" for name in tracking.__all__],
    "Aircraft": [f"envs_jax.aircraft:{name}" for name in aircraft.__all__],
    "For writing a report": [
        *(f"jaxrl_flight.reports.suite:{name}" for name in ("Subject", "Section", "Suite")),
        "jaxrl_flight.reports.options:Option",
        "jaxrl_flight.reports.tables:TextTable",
    ],
    "For writing an agent": [
        *(
            f"jaxrl_flight.types:{name}"
            for name in ("Agent", "Spaces", "Batch", "Context", "UpdateInfo")
        ),
        "jaxrl_flight.agents.optimiser:Trainable",
        *(f"jaxrl_flight.hooks:{name}" for name in HOOKS),
        "jaxrl_flight.testing:AgentConformance",
    ],
}
TOP = """# API reference

`make docs` writes this page from the docstrings. For the settings of an agent or an environment,
run `jaxrl-flight train --agent NAME --env NAME --help`."""


def call(name: str, function: Any) -> str:
    """Without the annotations, which editors show better."""

    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        default = ... if callable(parameter.default) else parameter.default
        default = parameter.empty if parameter.default is parameter.empty else default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    signature = inspect.Signature([shown(one) for one in parameters if one.name != "self"])
    return f"{name}{signature}".replace("Ellipsis", "...")


def item(term: str, text: str | None) -> str:
    return f"- `{term}`" + f": {' '.join((text or '').split())}" * bool(text)


def paragraphs(source: str) -> Iterator[str]:
    thing, (module, _, name) = pkgutil.resolve_name(source), source.partition(":")
    doc = docstring_parser.parse(thing.__doc__, docstring_parser.DocstringStyle.GOOGLE)
    yield f"### `{name}`"
    if inspect.isfunction(thing) or doc.params:
        yield f"`{call(name, thing)}`"
    if "." in module:
        yield f"In `{module}`."
    yield (doc.description or "").strip()
    items = [item(one.arg_name, one.description) for one in doc.params]
    if inspect.isclass(thing) and not doc.params:
        items += members(thing)
    yield "\n".join(items)
    if doc.raises:
        yield "Raises:"
        yield "\n".join(item(str(one.type_name), one.description) for one in doc.raises)
    for example in doc.examples:
        yield f"```pycon\n{example.description}\n```"


def members(cls: type) -> Iterator[str]:
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple):
        texts = {
            one.arg_name: one.description for one in docstring_parser.parse_from_object(cls).params
        }
        public = (name for name in inspect.get_annotations(cls) if name[0] != "_")
        yield from (item(name, texts.get(name)) for name in public)
    for name, member in vars(cls).items():
        if name[0] != "_" or name == "__call__":
            if isinstance(member, property | functools.cached_property):
                yield item(name, member.__doc__)
            elif inspect.isroutine(member) and name not in inspect.get_annotations(cls):
                yield item(call(name, getattr(cls, name)), member.__doc__)


def page() -> str:
    parts = [TOP]
    for title, sources in SECTIONS.items():
        parts += [f"## {title}", *(text for one in sources for text in paragraphs(one) if text)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
