"""Numba twins of the loops that torch runs slowly on a CPU. The torch function of the same name is the definition."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_twins_on = ContextVar("twins_on", default=True)


@contextmanager
def definitions_only() -> Iterator[None]:
    """Run the torch definitions on the CPU too, as a GPU would."""
    token = _twins_on.set(False)
    try:
        yield
    finally:
        _twins_on.reset(token)


def has_twin(definition: Function) -> Function:
    """Send CPU tensors to the function's namesake in the `_twin` module beside it, which takes and gives arrays."""

    @cache
    def twin() -> Callable[..., Any]:
        return getattr(import_module(f"{definition.__module__}_twin"), definition.__name__)

    @wraps(definition)
    def dispatch(*arguments: Any) -> Any:
        if not arguments[0].is_cpu or not _twins_on.get():
            return definition(*arguments)
        result = twin()(*map(_as_array, arguments))
        return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)

    return cast(Function, dispatch)


def _as_array(argument: Any) -> Any:
    """Contiguous, but for frames: they are too large to copy, and may be every Nth of a window."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.numpy() if argument.dtype == torch.uint8 else argument.contiguous().numpy()
