"""Sparing a process of gpuface's own the imports that its libraries only try."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _Refusal:
    def __init__(self, module: str) -> None:
        self._module = module

    def find_spec(self, name: str, *_: object) -> None:
        if name == self._module:
            raise ImportError(name)


@contextmanager
def as_if_missing(module: str) -> Iterator[None]:
    """Afterwards it can be imported again."""
    refusal = _Refusal(module)
    sys.meta_path.insert(0, refusal)
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)
