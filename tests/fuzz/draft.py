"""A graph under construction. Each node is run as it is added, so that a recipe need only be right most of the time."""

import functools
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx

from fuzz.case import declare, reads
from fuzz.reference import OLDEST_OPSET, Rejected, Step, Undefined

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int32", "int64", "uint8", "int8", "uint32", "uint64", "int16", "uint16")
NUMBERS = FLOATS + INTEGERS
MOST_ELEMENTS, MOST_AXES = 3000, 6
LARGE_INTEGERS = (46341, 2**24 + 1, 2**31 - 1, 2**31, 2**32 + 3, 1767225600123)
"""Beyond the square root of int32's range, float32's whole numbers, int32 and uint32; and a time in milliseconds."""
SAME_SHAPES_IN_OPSET_6 = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")


class Unfit(Exception):
    """The recipe does not apply here. What it has added is taken back."""


@dataclass(eq=False)
class Value:
    """A tensor, with its array at each of the points that the graph is made for."""

    name: str
    arrays: list

    @property
    def dtype(self):
        return self.arrays[0].dtype.name

    @property
    def rank(self):
        return self.arrays[0].ndim

    def sizes(self, axis):
        return [x.shape[axis] for x in self.arrays]

    def least(self, axis):
        return min(self.sizes(axis))

    def fixed(self, axis):
        """The size of an axis if it is the same at all points, and else None."""
        return self.least(axis) if len(set(self.sizes(axis))) == 1 else None

    def need_fixed(self, axis):
        if not self.fixed(axis):
            raise Unfit
        return self.fixed(axis)


@functools.cache
def schema(op, opset):
    try:
        found = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    return None if found.deprecated else found


class Draft:
    def __init__(self, seed):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.choice = self.random.choice
        self.opset, self.dtype, self.points = 21, "float32", []
        self.special, self.empties = None, False
        """The values such as -inf that inputs are strewn with, and whether a tensor may be empty at the points."""
        self.large = False
        """Whether inputs of int64 are strewn with LARGE_INTEGERS at some of the points."""
        self.side = None
        """The size of every axis, if all are alike. Then more operands fit, and a mixed-up axis gives no error."""
        self.nodes, self.inputs, self.constants = [], [], []
        self.values, self.sizes = [], []
        """The tensors that recipes may pick, and those among all tensors that hold one computed size."""
        self.draws, self.tensors = {}, {}
        """For each input, how to draw it and its arrays at the points; and the type of each computed tensor."""
        self.named = {}
        """Every Value so far, since a subgraph may read any."""

    def attempt(self, recipe, most_nodes):
        lists = self.nodes, self.inputs, self.constants, self.values, self.sizes
        lengths = [len(items) for items in lists]
        try:
            recipe(self)
            if len(self.nodes) > most_nodes:
                raise Unfit
        except (Unfit, Rejected, Undefined):
            for items, length in zip(lists, lengths):
                del items[length:]

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        if low > high:
            raise Unfit
        return self.random.randint(low, high)

    def axis(self, rank):
        """An axis, which counts from the end now and then where the opset allows that."""
        return self.between(0, rank - 1) - (rank if self.opset >= 11 and self.chance(0.35) else 0)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.between(1, min(rank, self.choice([1, 1, 2, 4]))))
        return [axis - rank if self.opset >= 11 and self.chance(0.3) else axis for axis in chosen]

    def array(self, shape, dtype, low=-6, high=6):
        kind = np.dtype(dtype).kind
        if kind == "f":
            drawn = self.numpy.normal(size=shape) if self.chance(0.7) else self.numpy.integers(-6, 7, shape) / 2
        elif kind == "b":
            drawn = self.numpy.integers(0, 2, shape)
        else:
            drawn = self.numpy.integers(max(low, 0) if kind == "u" else low, high + 1, shape)
        return np.asarray(drawn).astype(dtype)

    def constant(self, data, dtype=None):
        array = np.asarray(data, getattr(ml_dtypes, dtype) if dtype in ("int4", "uint4") else dtype)
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return self._value(name, [array] * len(self.points))

    def _value(self, name, arrays):
        self.named[name] = Value(name, arrays)
        return self.named[name]

    def input(self, shape, dtype, low=None, high=None):
        """A new input. With `low` and `high` it holds indices, and other recipes leave it alone."""
        name, is_data = f"x{len(self.inputs)}", low is None
        scale = self.choice([1, 1, 1, 1, 1, 3, 40, 0.01])
        if is_data:
            high = self.choice([3, 6, 6, 20, 100])
            low = -high

        def draw(sizes):
            array = self.array([sizes.get(size, size) for size in shape], dtype, low, high)
            if array.dtype.kind == "f":
                array *= scale
                if self.special:
                    chosen = self.numpy.random(array.shape) < 0.25
                    array[chosen] = self.numpy.choice(self.special, chosen.sum())
            elif self.large and is_data and dtype == "int64" and self.chance(0.6):
                chosen = self.numpy.random(array.shape) < 0.25
                array[chosen] += self.choice(LARGE_INTEGERS) * self.numpy.choice([1, 1, -1], chosen.sum())
            return array

        value = self._add_input(name, dtype, shape, draw)
        if is_data:
            self.values.append(value)
        return value

    def mask(self, shape, dtype="bool"):
        """A new input of ones and zeros. At some points it is all ones, or all zeros."""

        def draw(sizes):
            share = self.choice([0.5, 0.5, 0.5, 0.5, 0.8, 1, 0])
            return (self.numpy.random([sizes.get(size, size) for size in shape]) < share).astype(dtype)

        return self._add_input(f"x{len(self.inputs)}", dtype, shape, draw)

    def distinct_indices(self, shape, size):
        """A new input of indices below `size` that differ from each other."""
        name = f"x{len(self.inputs)}"

        def draw(sizes):
            own = [sizes.get(dim, dim) for dim in shape]
            return self.numpy.permutation(size)[: np.prod(own)].reshape(own)

        return self._add_input(name, "int64", shape, draw)

    def _add_input(self, name, dtype, shape, draw):
        self.inputs.append(declare(name, np.dtype(dtype), shape))
        value = self._value(name, [draw(sizes) for sizes in self.points])
        self.draws[name] = draw, value.arrays
        return value

    def fresh(self, dtype, rank):
        """A new input with some open sizes. Channels are fixed, so that weights can fit them."""
        shape = [self.choice("nmk") if self.chance(0.5) else self.choice([1, 2, 2, 3, 4, 4, 6]) for _ in range(rank)]
        if rank >= 3 and self.chance(0.8):
            shape[:2] = self.choice([1, 1, 2, "k"]), self.choice([1, 2, 3, 4, 4, 8])
        value = self.input([self.side] * rank if self.side else shape, dtype)
        if max(x.size for x in value.arrays) > MOST_ELEMENTS:
            raise Unfit
        return value

    def pick(self, dtypes=None, ranks=range(MOST_AXES + 1), such_that=None):
        """A tensor to go on from: mostly a recent one, and sometimes one that already has consumers."""
        shaped = [x for x in self.values if x.rank in ranks and (such_that is None or such_that(x))]
        fitting = [x for x in shaped if dtypes is None or x.dtype in dtypes]
        if fitting:
            return fitting[-1] if self.chance(0.5) else self.choice(fitting[-self.choice([3, 6, 40]) :])
        dtype = self.dtype if dtypes is None or self.dtype in dtypes else dtypes[0]
        if shaped and self.chance(0.7):
            return self.cast(shaped[-1], dtype)
        value = self.fresh(dtype, self.choice(list(ranks)[:4]))
        if such_that is not None and not such_that(value):
            raise Unfit
        return value

    def partner(self, x, dtype=None):
        """A tensor or a constant that broadcasts with `x`."""
        dtype = dtype or x.dtype
        others = [y for y in self.values if y.dtype == dtype and broadcasts(x, y) and (y is not x or self.chance(0.2))]
        if others and self.chance(0.6):
            return self.choice(others)
        shape = [x.fixed(axis) or 1 if self.chance(0.7) else 1 for axis in range(self.between(0, x.rank), x.rank)]
        if self.chance(0.1):
            shape = [1] * (x.rank + 1)
        if self.chance(0.12):
            return self.input(shape, dtype)
        return self.constant(self.array(shape, dtype))

    def cast(self, x, dtype, keep=True):
        if x.dtype == dtype:
            return x
        return self.node("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), keep=keep)

    def node(self, op, *inputs, outputs=1, domain="", keep=True, **parameters):
        """Add a node, and return its outputs. Unless `keep` is false, later recipes may pick them.

        Each parameter becomes an input or an attribute, whichever it is in this opset, and is left out if it is
        neither or None. Arrays among the inputs become constants.
        """
        inputs, attributes = self._arrange(op, domain, list(inputs), parameters)
        names = [f"t{len(self.nodes)}{'abcdefgh'[index] if outputs > 1 else ''}" for index in range(outputs)]
        read = [x.name if x else "" for x in inputs]
        node = onnx.helper.make_node(op, read, names, f"n{len(self.nodes)}", domain=domain or None, **attributes)
        points = [{name: self.named[name].arrays[index] for name in reads(node)} for index in range(len(self.points))]
        step = Step(node, self.opset, points[0])
        results = [self._value(name, list(arrays)) for name, *arrays in zip(names, *map(step.run_defined, points))]
        self.nodes.append(node)
        for value in results:
            self.tensors.pop(value.name, None)  # left by a node that was taken back
            if not isinstance(value.arrays[0], list):
                self._admit(value)
                if keep:
                    self.values.append(value)
        return results[0] if outputs == 1 else results

    def _admit(self, value):
        counts = [x.size for x in value.arrays]
        if max(counts) > MOST_ELEMENTS or value.rank > MOST_AXES or (0 in counts and not self.empties):
            raise Unfit
        if len({x.ndim for x in value.arrays}) > 1:
            raise Unfit
        self.tensors[value.name] = value.dtype

    def _arrange(self, op, domain, inputs, parameters):
        given = {name: value for name, value in parameters.items() if value is not None}
        attributes = given
        if not domain:
            found = schema(op, self.opset)
            if found is None or not self._has_a_reference(op, inputs, given):
                raise Unfit
            attributes = {name: value for name, value in given.items() if name in found.attributes}
            for position, formal in enumerate(found.inputs):
                if formal.name in given:
                    inputs += [None] * (position + 1 - len(inputs))
                    inputs[position] = given[formal.name]
        if any(isinstance(value, Value) for value in attributes.values()):
            raise Unfit
        for name, value in attributes.items():
            attributes[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if [] in [value for value in attributes.values() if isinstance(value, list)]:
            raise Unfit
        return [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs], attributes

    def _has_a_reference(self, op, inputs, given):
        """Of opset 6, only what the next one left as it was, and the broadcasts that reference.py knows."""
        if self.opset >= OLDEST_OPSET or schema(op, OLDEST_OPSET).since_version < OLDEST_OPSET:
            return True
        if op == "PRelu":
            return "per_channel" in given
        if op not in SAME_SHAPES_IN_OPSET_6:
            return False
        return "broadcast" in given or (inputs[0] is inputs[1] and isinstance(inputs[0], Value))


def broadcasts(x, y):
    for a, b in zip(x.arrays, y.arrays):
        if any(p != q and 1 not in (p, q) for p, q in zip(a.shape[::-1], b.shape[::-1])):
            return False
    return True
