"""A dict that cannot be changed. Unlike MappingProxyType it is a dict, so it can be pickled and written as JSON."""

from __future__ import annotations

from typing import NoReturn, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    __slots__ = ()

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TypeError("This dict belongs to a frozen object. Change a copy of it, made with dict().")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[FrozenDict[K, V]], tuple[dict[K, V]]]:
        return FrozenDict, (dict(self),)
