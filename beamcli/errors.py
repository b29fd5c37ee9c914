"""The errors that users see. Each message says what is wrong and what to do."""

from collections.abc import Iterator
from contextlib import contextmanager


class BeamcliError(Exception):
    """`line` is the input line concerned, counted from 1, if there is one."""

    exit_code = 2
    file = ""  # the input that `line` is of, if it is known

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message if line is None else f"line {line}: {message}")
        self.message = message
        self.line = line

    def __reduce__(self) -> tuple[type, tuple[str, int | None]]:
        return type(self), (self.message, self.line)


class UsageError(BeamcliError):
    """Options that cannot be used, alone, together or on this machine."""


class InputError(BeamcliError):
    """Input that cannot be decoded."""


class ModelError(BeamcliError):
    """A model that cannot be found, read or converted."""


class RunError(BeamcliError):
    """A failure at run time, such as a model that returns NaN or a full disk."""

    exit_code = 3


@contextmanager
def lines_of(file: str) -> Iterator[None]:
    """An error within is about this input."""
    try:
        yield
    except BeamcliError as error:
        error.file = file
        raise


def is_out_of_memory(error: BaseException | None) -> bool:
    """Only a GPU's has a type of its own, and TorchScript loses even that."""
    if error is None:
        return False
    signs = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    is_shortage = isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
    return is_shortage or is_out_of_memory(error.__cause__)


def last_line(error: BaseException) -> str:
    """The cause alone, without TorchScript's traceback or code excerpt, or CUDA's advice."""
    lines = str(error).strip().splitlines()
    if not lines:
        return type(error).__name__
    cause = lines[0 if lines[-1].endswith("<--- HERE") else -1]
    return next((line for line in lines if "CUDA error" in line), cause).strip()
