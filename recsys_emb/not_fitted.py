"""Apart from `errors`, and imported only to be raised: scikit-learn would slow the start of every command."""

from sklearn import exceptions

from recsys_emb.errors import RecsysError


class NotFittedError(RecsysError, exceptions.NotFittedError):  # type: ignore[misc]
    """A model was used before `fit`."""
