"""mldiag's errors. Each message names the cause and the fix, and is safe to show."""


class MLDiagError(Exception):
    """The base of every error that mldiag raises on purpose."""


class SettingError(MLDiagError, ValueError):
    """A setting or argument is wrong. Raised before the job starts."""


class ScheduleError(SettingError):
    """A profile schedule or a choice of ranks is wrong."""


class StoreError(MLDiagError):
    """The store, or a file in it, cannot be read."""


class NotFoundError(MLDiagError, LookupError):
    """The store has no such run, attempt, host or metric."""
