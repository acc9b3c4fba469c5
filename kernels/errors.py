"""The errors that a user is meant to read. Anything else that escapes is a bug."""


class TiletuneError(Exception):
    """Something could not be done; the message says why."""


class Refusal(TiletuneError, ValueError):
    """Bad input. The message says what was asked, why it cannot be, and what would work."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(f"{field}: {reason}")
        self.field = field
        self.reason = reason


class CompileError(TiletuneError):
    """A compiler rejected a kernel's source."""


class WrongResult(TiletuneError):
    """A kernel ran to its end, and what it left in memory is wrong."""


class MissingTool(TiletuneError):
    """A compiler, driver or library is not installed; the message says what to install."""
