from mldiag.model.errors import MLDiagError


class TraceError(MLDiagError):
    """A trace cannot be read or converted."""


class NotATraceError(TraceError):
    """A file is no profiler's trace at all."""
