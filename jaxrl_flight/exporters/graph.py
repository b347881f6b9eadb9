"""A function's jaxpr as five kinds of operation on flat vectors, which any back end can write.

Whatever does not depend on the inputs is worked out here. Every primitive that only moves entries
becomes one `Take`, by running it on their indices.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from envs_jax import InputError
from jaxrl_flight.exporters.moves import MOVES

ELEMENTWISE = (
    *("add", "sub", "mul", "div", "rem", "max", "min", "neg", "abs", "select_n"),
    *("tanh", "exp", "log", "sqrt", "sin", "cos", "lt", "le", "gt", "ge", "eq", "ne"),
    *("and", "or", "xor", "not", "shift_right_logical", "floor", "is_finite"),
    *("convert_element_type", "bitcast_convert_type"),
)
REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min", "argmax")
# Whether these pass a NaN on depends on the compiler's flags or the runtime; argmax never does.
MAY_HIDE_NAN = ("max", "min", "reduce_max", "reduce_min", "argmax")
# These are written in terms of the others.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "square": lambda x, **_: x * x,
    # Not 1 / √x, which onnxruntime may fuse with a product into a broken graph.
    "rsqrt": lambda x, **_: jax.lax.sqrt(1 / x),
    "logistic": lambda x, **_: 1 / (1 + jax.lax.exp(-x)),
    "integer_pow": lambda x, y: math.prod([x if y > 0 else 1 / x] * abs(y), start=1),
    "clamp": lambda low, x, high: jax.lax.min(jax.lax.max(x, low), high),
    "reduce_or": lambda x, axes, **_: x.astype(np.int32).sum(axes) > 0,
    "reduce_and": lambda x, axes, **_: (~x).astype(np.int32).sum(axes) == 0,
}


@dataclass(frozen=True, eq=False)
class Vector:
    """A flattened array in an export's computation graph. Only a constant holds values."""

    size: int
    dtype: np.dtype
    constant: np.ndarray | None = None


class Take(NamedTuple):
    """A graph operation that picks entries by fixed indices from its concatenated sources."""

    result: Vector
    sources: Sequence[Vector]
    indices: np.ndarray


class Elementwise(NamedTuple):
    """A graph operation that applies the JAX primitive `name` entry by entry.

    Each source has the result's size, or one entry, which is broadcast.
    """

    result: Vector
    sources: Sequence[Vector]
    name: str


class Product(NamedTuple):
    """A graph operation that multiplies [stack, rows, inner] by [stack, inner, columns]."""

    result: Vector
    sources: Sequence[Vector]
    stack: int
    rows: int
    inner: int
    columns: int


class Reduction(NamedTuple):
    """A graph operation that reduces each row of its source, reshaped to [result.size, -1].

    `name` is the JAX primitive, such as `reduce_sum` or `argmax`.
    """

    result: Vector
    sources: Sequence[Vector]
    name: str


class Lookup(NamedTuple):
    """A graph operation `sources[0][sources[1]]`: a constant table at computed, valid indices."""

    result: Vector
    sources: Sequence[Vector]


class _Unsupported(NamedTuple):
    result: Vector
    sources: Sequence[Vector]
    name: str


Operation = Take | Elementwise | Product | Reduction | Lookup


@dataclass(frozen=True)
class Graph:
    """A computation graph on flat vectors, with its operations in execution order."""

    inputs: list[Vector]
    outputs: list[Vector]
    operations: list[Operation]

    @property
    def constants(self) -> list[Vector]:
        """The constant vectors that the graph uses, such as a network's weights."""
        used = [*(source for one in self.operations for source in one.sources), *self.outputs]
        return [vector for vector in dict.fromkeys(used) if vector.constant is not None]

    @property
    def has_lookup(self) -> bool:
        """Whether the graph indexes a table by a computed index, as a tabular policy does."""
        return any(isinstance(one, Lookup) for one in self.operations)


def _constant(values: Any, dtype: Any = None) -> Vector:
    flat = np.asarray(values, dtype).ravel()
    return Vector(flat.size, flat.dtype, flat)


def _positions(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _evaluated(equation: Any, values: Sequence[np.ndarray]) -> list[Any]:
    primitive = equation.primitive
    results = MOVES.get(primitive.name, primitive.bind)(*values, **equation.params)
    return results if primitive.multiple_results else [results]


@dataclass
class GraphBuilder:
    """Builds an export's computation graph by tracing JAX functions of flat vectors."""

    operations: list[Operation | _Unsupported] = field(default_factory=list)

    def apply(self, function: Callable[..., Any], *arguments: Any) -> list[Vector]:
        """Trace a JAX function, record its operations, and return its output vectors.

        Each argument is a `Vector` or a list of them.
        """
        specs = jax.tree.map(lambda one: jax.ShapeDtypeStruct((one.size,), one.dtype), arguments)
        return self._call(jax.make_jaxpr(function)(*specs), jax.tree.leaves(arguments))

    def compared_floats(self, outputs: Sequence[Vector]) -> list[Vector]:
        """List the float vectors that feed a max, min or argmax on which `outputs` depend.

        Those operations may drop a NaN, so their operands need a check of their own.
        """
        sources = [
            source
            for one in self._needed_for(outputs)
            if isinstance(one, Elementwise | Reduction) and one.name in MAY_HIDE_NAN
            for source in one.sources
        ]
        floats = (one for one in dict.fromkeys(sources) if one.dtype.kind == "f")
        return [one for one in floats if one.constant is None or np.isnan(one.constant).any()]

    def graph(self, inputs: list[Vector], outputs: list[Vector]) -> Graph:
        """Return the graph from `inputs` to `outputs`, without the operations that are unused.

        Raises InputError if the outputs need a JAX primitive that cannot be exported.
        """
        return Graph(inputs, outputs, self._needed_for(outputs))

    def _needed_for(self, outputs: Sequence[Vector]) -> list[Operation]:
        needed, kept = set(outputs), list[Operation]()
        for operation in reversed(self.operations):
            if operation.result not in needed:
                continue
            if isinstance(operation, _Unsupported):
                raise InputError(
                    f"the policy uses JAX's primitive {operation.name}, which cannot be exported. "
                    "docs/export.md lists what can"
                )
            kept.append(operation)
            needed.update(operation.sources)
        return kept[::-1]

    def _call(self, closed: Any, arguments: Sequence[Vector]) -> list[Vector]:
        jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            known[variable] = _constant(value, variable.aval.dtype)

        def read(atom: Any) -> Vector:
            is_literal = isinstance(atom, core.Literal)
            return _constant(atom.val, atom.aval.dtype) if is_literal else known[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(atom) for atom in equation.invars])
            known.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, sources: list[Vector]) -> list[Vector]:
        name, params = equation.primitive.name, equation.params
        avals = [atom.aval for atom in equation.invars]
        shapes = [aval.shape for aval in avals]
        if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            return self._call(params.get("jaxpr") or params["call_jaxpr"], sources)
        if name in COMPOSITES:
            specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
            written_out = jax.make_jaxpr(lambda *values: COMPOSITES[name](*values, **params))
            return self._call(written_out(*specs), sources)

        if all(source.constant is not None for source in sources):
            values = [np.asarray(source.constant) for source in sources]
            results = _evaluated(equation, list(map(np.reshape, values, shapes)))
            return [_constant(one) for one in results]
        if name in MOVES:
            starts = np.cumsum([0, *(source.size for source in sources)]).tolist()
            places = [_positions(shape) + at for shape, at in zip(shapes, starts, strict=False)]
            return [self._take(sources, indices) for indices in _evaluated(equation, places)]
        out = equation.outvars[0].aval
        result = Vector(out.size, out.dtype)
        if name in ELEMENTWISE and not (name == "select_n" and avals[0].dtype != bool):
            if name == "convert_element_type" and avals[0].dtype == out.dtype:
                return sources
            if name == "ne" and sources[0] is sources[1] and avals[0].dtype.kind == "f":
                # This is jnp.isnan, which -ffast-math would take to be false.
                self.operations.append(Elementwise(result, sources[:1], "is_nan"))
                return [result]
            broadcast = [
                one
                if one.size == 1
                else self._take([one], np.broadcast_to(_positions(n), out.shape))
                for one, n in zip(sources, shapes, strict=True)
            ]
            self.operations.append(Elementwise(result, broadcast, name))
        elif name in REDUCTIONS:
            axes = params["axes"]
            last = np.moveaxis(_positions(shapes[0]), axes, range(-len(axes), 0))
            self.operations.append(Reduction(result, [self._take(sources, last)], name))
        elif name == "dot_general":
            self.operations.append(
                self._product(result, sources, shapes, params["dimension_numbers"])
            )
        elif (
            name == "gather"
            and len(shapes[0]) == 1
            and sources[0].constant is not None
            and params["slice_sizes"] == (1,)
        ):
            self.operations.append(Lookup(result, sources))
        else:
            # The policy may turn out not to need it.
            results = [Vector(one.aval.size, one.aval.dtype) for one in equation.outvars]
            self.operations.extend(_Unsupported(one, sources, name) for one in results)
            return results
        return [result]

    def _take(self, sources: Sequence[Vector], indices: np.ndarray) -> Vector:
        first, indices = sources[0], indices.ravel()
        if len(sources) == 1 and np.array_equal(indices, np.arange(first.size)):
            return first
        if len(sources) == 1 and first.constant is not None:
            return _constant(first.constant[indices])
        self.operations.append(Take(result := Vector(len(indices), first.dtype), sources, indices))
        return result

    def _product(
        self, result: Vector, sources: Sequence[Vector], shapes: Sequence[Any], dimensions: Any
    ) -> Product:
        arranged, sizes = [], []
        for side, (source, shape) in enumerate(zip(sources, shapes, strict=True)):
            summed, stacked = (axes[side] for axes in dimensions)
            free = [axis for axis in range(len(shape)) if axis not in (*summed, *stacked)]
            groups = (stacked, free, summed) if side == 0 else (stacked, summed, free)
            order = [axis for group in groups for axis in group]
            arranged.append(self._take([source], _positions(shape).transpose(order)))
            sizes.append([math.prod(shape[axis] for axis in group) for group in groups])
        (stack, rows, inner), (_, _, columns) = sizes
        return Product(result, arranged, stack, rows, inner, columns)
