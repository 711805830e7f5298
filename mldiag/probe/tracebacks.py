"""Keeps our wrappers out of the job's tracebacks."""


def hide_frame(error: BaseException) -> None:
    """Before a bare ``raise``: from Python 3.11, the job's traceback then reads as it does without us."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
