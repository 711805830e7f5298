from mldiag.model.errors import MLDiagError


class TraceError(MLDiagError):
    """A trace cannot be read or converted."""
