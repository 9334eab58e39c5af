"""The library's messages, as Python's warnings and log records."""

import inspect
import logging
import warnings
from collections.abc import Iterable

from . import _core

# Every sound fit has some of these, so they are only logged.
_ROUTINE = {
    "read",
    "chosen",
    "plan",
    "intervals",
    "threads",
    "chains",
    "corrected",
    "best-epoch",
    "period",
    "inducing-added",
    "tails-real",
}


class GviWarning(UserWarning):
    """Do not trust the result as it stands. The text says what to try; `code` is its kind."""

    code: str


class GviNotice(UserWarning):
    """gvi assumed or did something that you did not ask for, such as leaving out a column."""

    code: str


def warn(warning: GviWarning | GviNotice, code: str) -> None:
    """Warns at the line that called into the package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warning.code = code
    warnings.warn(warning, stacklevel=level)


def deliver(messages: Iterable[_core.Message]) -> None:
    for message in messages:
        if message.code in _ROUTINE:
            logging.getLogger("gvi").info("%s", message.text)
        else:
            warn((GviWarning if message.is_warning else GviNotice)(message.text), message.code)
