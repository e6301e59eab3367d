"""Why a fit failed."""


class FitError(ValueError):
    """``{data}`` in the message stands for the data set, which the caller may name."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    @property
    def cause(self) -> str:
        """The first sentence. The rest is advice for a single fit."""
        return str(self).partition(". ")[0].rstrip(".") + "."

    def __str__(self) -> str:
        return self.message.replace("{data}", "the data")


class NoModeError(FitError):
    """There is no single finite mode, so another start cannot help."""


class RoughError(FitError):
    """The search stalled. There may be a mode, but it cannot be proved one."""


class UnconfinedError(NoModeError):
    """Neither prior nor data confine some direction, so the posterior is improper too."""
