"""`NotFittedError`. It stands apart from `errors`, since importing scikit-learn would slow every command's start."""

from sklearn import exceptions

from recsys_emb.errors import RecsysError


class NotFittedError(RecsysError, exceptions.NotFittedError):  # type: ignore[misc]
    """Raised when a model is used before `fit`."""
