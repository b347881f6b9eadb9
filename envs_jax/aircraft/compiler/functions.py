"""JSBSim's <function> elements."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

from envs_jax.aircraft.compiler.document import Element
from envs_jax.aircraft.compiler.expressions import (
    Value,
    apply,
    clip,
    log,
    maximum,
    minimum,
    sqrt,
    unsupported,
    where,
)
from envs_jax.aircraft.compiler.properties import Frame, canonical
from envs_jax.aircraft.compiler.tables import table_value

COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": partial(apply, "eq"),
    "ne": partial(apply, "ne"),
}


def is_true(value: Value) -> Value:
    """Return whether a number is other than 0."""
    return apply("ne", value, 0.0)


def _as_number(condition: Value) -> Value:
    return where(condition, 1.0, 0.0)


def _switch(index: Value, *cases: Value) -> Value:
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        result = where(index >= number - 0.5, case, result)
    return result


def _interpolated(x: Value, *points: Value) -> Value:
    keys, values = points[::2], points[1::2]
    return values[0] + sum(
        (values[n + 1] - values[n]) * clip((x - keys[n]) / (keys[n + 1] - keys[n]), 0.0, 1.0)
        for n in range(len(values) - 1)
    )


def _whole(value: Value) -> Value:
    return apply("trunc", value)


_NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"} | {
    name: name for name in ("abs", "sin", "cos", "tan", "exp", "floor", "ceil")
}
# Each operator's least and greatest number of arguments, and its function.
OPERATORS: dict[str, tuple[int, float, Callable[..., Value]]] = {
    "product": (1, math.inf, lambda *values: math.prod(values)),
    "sum": (1, math.inf, lambda *values: sum(values)),
    "avg": (1, math.inf, lambda *values: sum(values) / len(values)),
    "difference": (1, math.inf, lambda first, *others: first - sum(others)),
    "min": (1, math.inf, lambda *values: reduce(minimum, values)),
    "max": (1, math.inf, lambda *values: reduce(maximum, values)),
    "and": (2, math.inf, lambda *each: _as_number(reduce(operator.and_, map(is_true, each)))),
    "or": (2, math.inf, lambda *each: _as_number(reduce(operator.or_, map(is_true, each)))),
    "not": (1, 1, lambda value: where(is_true(value), 0.0, 1.0)),
    "quotient": (2, 2, partial(apply, "truediv")),
    "pow": (2, 2, partial(apply, "power")),
    "atan2": (2, 2, partial(apply, "arctan2")),
    "fmod": (2, 2, partial(apply, "fmod")),
    "mod": (2, 2, lambda value, by: apply("fmod", _whole(value), _whole(by))),
    "sqrt": (1, 1, sqrt),
    "ln": (1, 1, log),
    "log2": (1, 1, lambda value: log(value) / math.log(2)),
    "log10": (1, 1, lambda value: log(value) / math.log(10)),
    "sign": (1, 1, lambda value: where(value < 0, -1.0, 1.0)),
    "integer": (1, 1, _whole),
    "fraction": (1, 1, lambda value: value - _whole(value)),
    "toradians": (1, 1, lambda value: value * (math.pi / 180)),
    "todegrees": (1, 1, lambda value: value * (180 / math.pi)),
    "pi": (0, 0, lambda: math.pi),
    "ifthen": (3, 3, lambda test, then, otherwise: where(is_true(test), then, otherwise)),
    "switch": (2, math.inf, _switch),
    "interpolate1d": (5, math.inf, _interpolated),
    **{name: (1, 1, partial(apply, ours)) for name, ours in _NUMPY_NAMES.items()},
    **{
        "nq" if name == "ne" else name: (2, 2, lambda a, b, test=test: _as_number(test(a, b)))
        for name, test in COMPARISONS.items()
    },
}


def evaluate(frame: Frame, element: Element) -> Value:
    """Return the value of a <function>, or of an operator, property, value or table within one."""
    if element.tag in ("property", "p") and not element.get("apply"):
        return frame.read(element)
    if element.tag in ("value", "v"):
        return element.as_number()
    if element.tag in ("table", "t"):
        return table_value(frame, element)
    if element.tag not in (*OPERATORS, "function"):
        return unsupported(element.about("is not supported in a function"))
    least, most, function = OPERATORS.get(element.tag, (1, 1, lambda value: value))
    arguments = element.all()
    if not least <= len(arguments) <= most:
        needed = least if least == most else f"at least {least}"
        raise element.error(f"needs {needed} arguments, and has {len(arguments)}")
    value = function(*(evaluate(frame, one) for one in arguments))
    if element.tag == "function" and (copy := element.get("copyto")):
        frame.write(element, copy, value)
    return value


def run_function(frame: Frame, function: Element) -> Value:
    """Evaluate a <function>, write the property that it names, and return the value."""
    value = evaluate(frame, function)
    if name := function.get("name"):
        frame.write(function, name.replace(" ", "-"), value)
    return value


def run_functions(frame: Frame, section: Element, kind: str = "pre") -> None:
    """Run a section's own functions that come before its model, or with "post" after it."""
    for function in section.all("function"):
        if (function.get("type") or "pre") == kind:
            run_function(frame, function)


def define_named_parts(frame: Frame, root: Element) -> None:
    """Let any named table, and the named function of a component, be read as a property."""
    for parent in root.descendants():
        tags = ("table", "function") if parent.tag == "fcs_function" else ("table",)
        for one in parent.all(*tags):
            if one.get("name") and one.get("type") != "internal":
                frame.definitions[canonical(one.get("name"))] = partial(evaluate, frame, one)
