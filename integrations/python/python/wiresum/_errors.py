"""The package's exceptions, which the extension raises too."""


class Error(RuntimeError):
    """A call failed. `rank` is the rank that died, left or never joined, if that is the cause."""

    __module__ = "wiresum"

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class UsageError(Error, ValueError, TypeError):
    """An argument was wrong. Nothing was sent, and an open group stays usable."""

    __module__ = "wiresum"
