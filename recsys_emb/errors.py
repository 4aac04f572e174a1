"""Everything that a user can cause is one of these, with the value, the place and the remedy."""

from recsys_emb.display import escape_controls


class RecsysError(ValueError):
    """The base of every error that this library raises on purpose."""

    def __str__(self) -> str:
        """It may quote a file. A `KeyError` would also put the whole message in quotes."""
        return escape_controls(Exception.__str__(self))


class DataError(RecsysError):
    """A file or table is malformed, ambiguous or empty."""


class SettingError(RecsysError):
    """An argument has a value that cannot be used, or asks a method for what it lacks."""


class FileError(RecsysError, OSError):
    """A file cannot be opened or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class ModelFileError(RecsysError):
    """A model file is damaged, foreign, or from a newer release."""


class MissingExtraError(RecsysError, ImportError):
    """An optional dependency is not installed."""


class TooLargeError(RecsysError, MemoryError):
    """The work cannot fit in memory."""


class TrainingError(RecsysError):
    """Training diverged, or lost contact with another process."""


class UnknownIdError(RecsysError, KeyError):
    """A user, item or word is not among those that the model knows."""


def option(keyword: str) -> str:
    """Name an option as both Python and the command line spell it.

    >>> option("time_format")
    'time_format= (--time-format)'
    """
    return f"{keyword}= (--{keyword.replace('_', '-')})"
