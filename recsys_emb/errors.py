"""The errors that a user can cause. Each message gives the value, the place and the remedy."""

from recsys_emb.display import escape_controls


class RecsysError(ValueError):
    """The base of every error that this library raises on purpose."""

    def __str__(self) -> str:
        # A message may quote a file, so it is escaped. `KeyError.__str__` would put all of it in quotes.
        return escape_controls(Exception.__str__(self))


class DataError(RecsysError):
    """Raised when a file or table is malformed, ambiguous, empty or past a limit."""


class SettingError(RecsysError):
    """Raised when an argument has a value that cannot be used, or asks a method for what it lacks."""


class FileError(RecsysError, OSError):
    """Raised when a file cannot be opened, written or downloaded."""


class MissingFileError(FileError, FileNotFoundError):
    """Raised when a file to read, or the folder of a file to write, does not exist."""


class ModelFileError(RecsysError):
    """Raised when a model file or checkpoint is damaged, of another kind, or from a newer release."""


class MissingExtraError(RecsysError, ImportError):
    """Raised when a call needs an optional dependency that is not installed."""


class TooLargeError(RecsysError, MemoryError):
    """Raised, before the work starts, when it needs more memory than is free."""


class TrainingError(RecsysError):
    """Raised when training diverges, or loses contact with another process."""


class UnknownIdError(RecsysError, KeyError):
    """Raised when a user, item or word is not among those that the model knows."""


def option(keyword: str) -> str:
    """Name an option as both Python and the command line spell it.

    >>> option("time_format")
    'time_format= (--time-format)'
    """
    return f"{keyword}= (--{keyword.replace('_', '-')})"
