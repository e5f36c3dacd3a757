"""The types of field in a model file. Each writes a value, and reads one back with every check.

Kernels check no bounds, so whatever they assume about a model is stated with these types.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from shoal.storage.archive import Archive, Damaged
from shoal.tables.wording import quote

Size = str | int
"""A length: a number, or a name that stands for one length throughout a file."""


@dataclass(frozen=True)
class Kind:
    """A kind of record. The file gives only its name; the class is named here."""

    home: str
    """`module:Class`, under `shoal`. It may change; the kind's name and fields may not."""
    fields: Mapping[str, "Field"]
    check: Callable[[Any, "Loader"], None] | None = None
    """Tests what the fields can't say alone."""
    stored: Callable[[Any], dict[str, Any]] | None = None
    """The fields that are stored in another form than the class holds them."""
    restored: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    successor: str = ""
    """A later kind of the same class with more fields. It is written unless those are None."""

    @cached_property
    def type(self) -> Any:
        module, name = self.home.split(":")
        return getattr(import_module(f"shoal.{module}"), name)


@dataclass
class Saver:
    kinds: Mapping[str, Kind]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    names: dict[type, str] = field(default_factory=dict)

    def name_of(self, cls: type) -> str:
        """The kind that stands for a class, or nothing. No other kind's class is imported."""
        if cls not in self.names:
            home = f"{cls.__module__.removeprefix('shoal.')}:{cls.__name__}"
            self.names[cls] = next((n for n, kind in self.kinds.items() if kind.home == home), "")
        return self.names[cls]


@dataclass
class Loader:
    kinds: Mapping[str, Kind]
    archive: Archive
    sizes: dict[str, int] = field(default_factory=dict)
    where: str = "the content"

    def fault(self, problem: str) -> Damaged:
        return Damaged(f"{self.where} {problem}")

    def require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise self.fault(problem)

    def bind(self, size: Size, length: int) -> None:
        """Require a length to be `size`, which it defines if that name is new."""
        wanted = self.sizes.setdefault(size, length) if isinstance(size, str) else size
        self.require(length == wanted, f"has a length of {length:,} where {wanted:,} is needed")


class Field(Protocol):
    def write(self, value: Any, saver: Saver, /) -> Any: ...
    def read(self, node: Any, loader: Loader, /) -> Any: ...


@dataclass(frozen=True)
class Flag:
    def write(self, value: Any, _: Saver) -> bool:
        return bool(value)

    def read(self, node: Any, loader: Loader) -> Any:
        loader.require(isinstance(node, bool), "is not true or false")
        return node


@dataclass(frozen=True)
class Whole:
    least: int = 0
    most: int = 2**63 - 1

    def write(self, value: Any, _: Saver) -> int:
        return int(value)

    def read(self, node: Any, loader: Loader) -> Any:
        if type(node) is not int:
            raise loader.fault("is not a whole number")
        if not self.least <= node <= self.most:
            raise loader.fault("is out of range")
        return node


@dataclass(frozen=True)
class Number:
    """Never NaN. JSON has no infinities, so they are the words "inf" and "-inf"."""

    above: float | None = None
    infinite: bool = False

    def write(self, value: Any, _: Saver) -> float | str:
        return float(value) if math.isfinite(value) else str(float(value))

    def read(self, node: Any, loader: Loader) -> float:
        if type(node) not in (float, int) and node not in ("inf", "-inf"):
            raise loader.fault("is not a number")
        if not math.isfinite(value := float(node)) and not self.infinite:
            raise loader.fault("is infinite")
        if self.above is not None and value <= self.above:
            raise loader.fault("is out of range")
        return value


@dataclass(frozen=True)
class Text:
    choices: tuple[str, ...] = ()

    def write(self, value: Any, _: Saver) -> str:
        return str(value)

    def read(self, node: Any, loader: Loader) -> Any:
        loader.require(isinstance(node, str), "is not text")
        loader.require(not self.choices or node in self.choices, "is not one of its choices")
        return node


@dataclass(frozen=True)
class Maybe:
    item: Field

    def write(self, value: Any, saver: Saver) -> Any:
        return None if value is None else self.item.write(value, saver)

    def read(self, node: Any, loader: Loader) -> Any:
        return None if node is None else self.item.read(node, loader)


@dataclass(frozen=True)
class Several:
    """A JSON list, and a tuple in Python."""

    item: Field
    size: Size | None = None

    def write(self, values: Any, saver: Saver) -> list[Any]:
        return [self.item.write(value, saver) for value in values]

    def read(self, node: Any, loader: Loader) -> tuple[Any, ...]:
        loader.require(isinstance(node, list), "is not a list")
        if self.size is not None:
            loader.bind(self.size, len(node))
        return tuple([self.item.read(one, loader) for one in node])


@dataclass(frozen=True)
class Plain:
    """A JSON object that is kept as it is. It must have these keys, and may have others."""

    needs: Mapping[str, Field]

    def write(self, value: Any, _: Saver) -> Any:
        return value

    def read(self, node: Any, loader: Loader) -> Any:
        loader.require(isinstance(node, dict), "is not an object")
        for key, item in self.needs.items():
            loader.require(key in node, f"has no {key}")
            item.read(node[key], loader)
        return node


@dataclass(frozen=True)
class Array:
    """An array of one of `types` and one of `shapes`, in a member of its own."""

    types: tuple[str, ...]
    shapes: tuple[tuple[Size, ...], ...]
    least: float | None = None
    below: Size | None = None
    """Every value is under this, as an index must be."""
    infinite: bool = False
    may_be_empty: bool = False

    def write(self, value: Any, saver: Saver) -> str:
        array, name = np.asarray(value), f"arrays/{len(saver.arrays)}.npy"
        dtype = array.dtype if array.dtype.name in self.types else np.dtype(self.types[0])
        saver.arrays[name] = np.ascontiguousarray(array, dtype.newbyteorder("<"))
        return name

    def read(self, node: Any, loader: Loader) -> np.ndarray:
        array = loader.archive.array(node)
        loader.require(array.dtype.name in self.types, f"is an array of {array.dtype.name}")
        shape = next((one for one in self.shapes if len(one) == array.ndim), ())
        loader.require(shape, f"has {array.ndim} dimensions")
        for size, length in zip(shape, array.shape, strict=True):
            loader.bind(size, length)
        if not array.size:
            loader.require(self.may_be_empty, "is empty")
            return array
        low, high = float(array.min()), float(array.max())
        loader.require(low <= high, "holds NaN")
        loader.require(self.infinite or (-math.inf < low and high < math.inf), "holds an infinity")
        below = loader.sizes[self.below] if isinstance(self.below, str) else self.below
        in_range = (self.least is None or low >= self.least) and (below is None or high < below)
        loader.require(in_range, "holds a value that is out of range")
        return array


def array(types: str, *shape: Size, **rules: Any) -> Array:
    """An `Array` of one shape. `types` are separated by spaces."""
    return Array(tuple(types.split()), (shape,), **rules)


@dataclass(frozen=True)
class Record:
    """A JSON object with a "record" key, which names one of these kinds, and that kind's fields."""

    kinds: tuple[str, ...]

    def write(self, value: Any, saver: Saver) -> dict[str, Any]:
        name = saver.name_of(type(value))
        if name not in self.kinds:
            raise TypeError(f"The model file has no kind of record for {type(value)} here.")
        if later := saver.kinds[name].successor:
            added = saver.kinds[later].fields.keys() - saver.kinds[name].fields.keys()
            name = name if all(getattr(value, key) is None for key in added) else later
        kind, node = saver.kinds[name], {"record": name}
        special = kind.stored(value) if kind.stored else {}
        for key, item in kind.fields.items():
            node[key] = item.write(special[key] if key in special else getattr(value, key), saver)
        return node

    def read(self, node: Any, loader: Loader) -> Any:
        name, where = node.get("record") if isinstance(node, dict) else None, loader.where
        loader.require(isinstance(name, str), "is not a record")
        if name not in self.kinds:
            later = "" if name in loader.kinds else "; if a newer shoal wrote it, upgrade"
            raise loader.fault(f"can't be a {quote(str(name))}{later}")
        kind, values = loader.kinds[name], {}
        loader.require(node.keys() == {"record", *kind.fields}, f"lacks the fields of a {name}")
        for key, item in kind.fields.items():
            loader.where = f"{name}.{key}"
            values[key] = item.read(node[key], loader)
        loader.where = f"the {name} record"
        record = kind.type(**(kind.restored(values) if kind.restored else values))
        if kind.check:
            kind.check(record, loader)
        loader.where = where
        return record


def record(*kinds: str) -> Record:
    return Record(kinds)
