"""Replaces parts of PyTorch, in the process of one rank, for as long as that lasts."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def wrap(owner: object, name: str) -> Callable[[Function], Function]:
    """Puts the decorated function in the place of `owner.name`. It gets the original as its first argument."""

    def install(function: Function) -> Function:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        return wrapper

    return install


def distinct(function: Function) -> Function:
    """torch.compile keeps a table of PyTorch's functions, and refuses one that has two names."""
    return lambda *args, **kwargs: function(*args, **kwargs)


def replace(owner: object, **values: object) -> None:
    for name, value in values.items():
        setattr(owner, name, distinct(value) if inspect.isfunction(value) else value)


def returning(value: object) -> Function:
    return lambda *args, **kwargs: value
