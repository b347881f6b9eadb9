"""Scalar expressions that fold their constants, and programs that evaluate them in NumPy or JAX.

An aircraft file is mostly switched off in any one flight. Folding finds what is left, and NumPy
then trims and linearises it in double precision, with nothing to compile.
"""

import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

Value = Any
"""An `Expression`, or a constant. Vectors and matrices are NumPy arrays of these."""

# Up to this length, a chain of selections is quicker on a CPU than a gather.
LONGEST_SELECTION = 8
_OPERATORS = ("add", "sub", "mul", "truediv", "neg", "lt", "le", "eq", "ne", "and_", "or_")
_serials = itertools.count()


def _binary(operation: str, swapped: bool = False) -> Callable[[Value, Value], Value]:
    def method(self: Value, other: Value) -> Value:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return apply(operation, other, self) if swapped else apply(operation, self, other)

    return method


class Expression:
    """An operation on values. It is named as in `operator` or NumPy, or is one of these four:

    `input`, with a name and a default; `unsupported`, with a message; `interval`, the number of
    breakpoints at or below a value; and `pick`, the entry of a tuple at such a number.
    """

    __slots__ = ("arguments", "operation", "serial")

    def __init__(self, operation: str, *arguments: Any) -> None:
        self.operation, self.arguments, self.serial = operation, arguments, next(_serials)

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", swapped=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    __and__ = __rand__ = _binary("and_")
    __or__ = __ror__ = _binary("or_")

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it is evaluated")


def is_constant(*values: Value) -> bool:
    """Whether all these values are known without any input."""
    return not any(isinstance(one, Expression) for one in values)


def is_equal(value: Value, constant: float) -> bool:
    """Whether a value is known to be this constant."""
    return is_constant(value) and value == constant


def variable(name: str, default: float | None = None) -> Value:
    """Return an input. A program that is not given it takes the default as a constant."""
    return Expression("input", name, default)


def unsupported(message: str) -> Value:
    """Return a value that cannot be computed. That is an error only if something depends on it."""
    return Expression("unsupported", message)


def apply(operation: str, *arguments: Value) -> Value:
    """Return an operation's result: a constant or one of its arguments, if that is certain."""
    arguments = tuple(one.item() if isinstance(one, np.generic) else one for one in arguments)
    if is_constant(*arguments):
        numbers = (np.float64(one) if type(one) is float else one for one in arguments)
        with np.errstate(all="ignore"):
            return np.asarray(_function(operation, np)(*numbers)).item()
    first, last = arguments[0], arguments[-1]
    if operation == "where":
        if is_constant(first):
            return arguments[1] if first else last
        if is_constant(last) and is_equal(arguments[1], last):
            return last
    for one, other in ((first, last), (last, first)):
        match operation, one if is_constant(one) else None:
            case ("mul" | "and_", 0) | ("or_", 1):
                return one
            case ("mul" | "and_", 1) | ("add" | "or_", 0):
                return other
    if (operation == "sub" and is_equal(last, 0)) or (
        operation == "truediv" and is_equal(first, 0)
    ):
        return first
    if operation == "truediv" and is_constant(last) and last:
        return first * (1 / last)
    return Expression(operation, *arguments)


where, minimum, maximum = (partial(apply, name) for name in ("where", "minimum", "maximum"))
sin, cos, arctan2, exp, log = (
    partial(apply, name) for name in ("sin", "cos", "arctan2", "exp", "log")
)


def clip(value: Value, low: Value, high: Value) -> Value:
    """Return the value within limits. On a limit, the gradient is the value's own."""
    return where(value < low, low, where(value > high, high, value))


def sqrt(value: Value) -> Value:
    """Return the square root, with a finite gradient at 0."""
    return apply("sqrt", maximum(value, 1e-30))


def vector(*entries: Value) -> np.ndarray:
    """Return an array of values, with which NumPy's arithmetic and `@` work."""
    return np.array(entries, object)


def reachable(values: Iterable[Value]) -> list[Expression]:
    """Return all expressions on which these values depend, each after its arguments."""
    found: dict[int, Expression] = {}
    waiting = list(values)
    while waiting:
        if isinstance(one := waiting.pop(), Expression) and one.serial not in found:
            found[one.serial] = one
            waiting.extend(one.arguments)
    return [found[serial] for serial in sorted(found)]


def leaves(values: Iterable[Value], operation: str) -> list[str]:
    """Return the names of the inputs, or the messages of what is unsupported, under values."""
    found = (one.arguments[0] for one in reachable(values) if one.operation == operation)
    return list(dict.fromkeys(found))


class _Slot(NamedTuple):
    number: int


class Program:
    """Evaluates named values from the inputs `given`, computing what they share only once."""

    def __init__(self, outputs: Mapping[str, Value], given: Collection[str]) -> None:
        folded = _folded(outputs, given)
        steps: dict[tuple[str, tuple[Any, ...]], _Slot] = {}
        slots: dict[int, _Slot] = {}

        def slot_of(value: Value) -> Any:
            return slots[value.serial] if isinstance(value, Expression) else value

        for one in reachable(folded.values()):
            step = one.operation, tuple(map(slot_of, one.arguments))
            slots[one.serial] = steps.setdefault(step, _Slot(len(steps)))
        self._steps = list(steps)
        self._outputs = {name: slot_of(value) for name, value in folded.items()}

    def __call__(self, inputs: Mapping[str, Any], xp: ModuleType) -> dict[str, Any]:
        """Return the values, by `numpy` or `jax.numpy`. One that is constant stays a number."""
        results: list[Any] = []

        def found(value: Any) -> Any:
            return results[value.number] if type(value) is _Slot else value

        with np.errstate(all="ignore"):
            for operation, arguments in self._steps:
                if operation == "input":
                    results.append(inputs[arguments[0]])
                else:
                    results.append(_function(operation, xp)(*map(found, arguments)))
        return {name: found(value) for name, value in self._outputs.items()}


def _folded(outputs: Mapping[str, Value], given: Collection[str]) -> dict[str, Value]:
    """The same values, with each input that is not given replaced by its default."""
    new: dict[int, Value] = {}

    def renewed(value: Value) -> Value:
        return new[value.serial] if isinstance(value, Expression) else value

    for one in reachable(outputs.values()):
        if one.operation == "input":
            name, default = one.arguments
            new[one.serial] = one if name in given or default is None else default
        else:
            new[one.serial] = apply(one.operation, *map(renewed, one.arguments))
    return {name: renewed(value) for name, value in outputs.items()}


def _function(operation: str, xp: ModuleType) -> Callable[..., Any]:
    if operation in _OPERATORS:
        return getattr(operator, operation)
    if operation in ("interval", "pick"):
        return partial(_interval if operation == "interval" else _pick, xp)
    return getattr(xp, operation)


def _interval(xp: ModuleType, value: Any, breakpoints: tuple[float, ...]) -> Any:
    if xp is np:
        return np.searchsorted(breakpoints, value, side="right")
    if len(breakpoints) > 4 * LONGEST_SELECTION:
        return xp.searchsorted(xp.array(breakpoints, value.dtype), value, side="right")
    return sum((value >= one).astype(np.int32) for one in breakpoints)


def _pick(xp: ModuleType, index: Any, entries: tuple[float, ...], like: Any) -> Any:
    if xp is np:
        return np.asarray(entries)[index]
    if len(entries) > LONGEST_SELECTION:
        return xp.array(entries, like.dtype).at[index].get(mode="promise_in_bounds")
    picked = entries[0]
    for number, (before, entry) in enumerate(itertools.pairwise(entries), 1):
        if entry != before:
            picked = xp.where(index >= number, entry, picked)
    return picked
