"""Masks secrets: by known value, by the name beside them, and by their shape."""

from mldiag.model.secrets.known import MASK
from mldiag.model.secrets.masker import Masker, StreamMasker
from mldiag.model.secrets.names import is_secret_name

__all__ = ["MASK", "Masker", "StreamMasker", "is_secret_name"]
