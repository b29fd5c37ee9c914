"""Numbers in plain memory, so that C needs neither torch nor numpy."""

import ctypes
import math
import mmap
import threading
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

Kind = Literal["f", "q"]  # float32 and int64
_ITEM_BYTES = {"f": 4, "q": 8}
_LARGE = 1 << 16  # bytes


def new_memory(size: int) -> memoryview:
    """Zeros. Of a large block, only the pages that are used take memory."""
    if size < _LARGE:
        return memoryview(bytearray(max(size, 8)))
    try:
        region = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError from error
    with suppress(AttributeError, OSError):  # the system has no huge pages
        region.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(region)


def address_of(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class Array:
    """It has the few methods of a tensor that code needs which takes either."""

    __slots__ = ("_address", "kind", "memory", "shape")

    def __init__(self, kind: Kind, *shape: int, memory: memoryview | None = None) -> None:
        self.kind, self.shape = kind, shape
        self.memory = memory or new_memory(math.prod(shape) * _ITEM_BYTES[kind])
        self._address = address_of(self.memory)

    @staticmethod
    def of_integers(values: Iterable[int]) -> "Array":
        numbers = array("q", values)
        return Array("q", len(numbers), memory=memoryview(numbers).cast("B"))

    def __len__(self) -> int:
        return self.shape[0]

    def data_ptr(self) -> int:
        return self._address

    def rows(self, first: int, count: int) -> "Array":
        """They share its memory."""
        start = first * math.prod(self.shape[1:]) * _ITEM_BYTES[self.kind]
        return Array(self.kind, count, *self.shape[1:], memory=self.memory[start:])

    def new_full(self, shape: Sequence[int], value: int) -> "Array":
        return Array.of_integers([value] * shape[0])

    def values(self) -> Any:
        """Flat, to be indexed like a list."""
        return self.memory[: math.prod(self.shape) * _ITEM_BYTES[self.kind]].cast(self.kind)


def as_tensor(numbers: Any) -> Any:
    """It shares an array's memory. A tensor is returned as it is."""
    if not isinstance(numbers, Array):
        return numbers
    torch = import_module("torch")
    dtype = torch.float32 if numbers.kind == "f" else torch.int64
    return torch.frombuffer(numbers.values(), dtype=dtype).view(numbers.shape)


class Scratch(threading.local):
    """Each thread's floats, which its next call overwrites. Fresh pages would cost their faults."""

    _memory = memoryview(b"")

    def floats(self, *shape: int) -> Array:
        if (size := 4 * math.prod(shape)) >= len(self._memory):
            self._memory = new_memory(max(size + size // 2, _LARGE))
        return Array("f", *shape, memory=self._memory)
