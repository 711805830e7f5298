"""The kinds of viewer, by their name in URLs."""

from mldiag.viewers.tensorboard import TENSORBOARD
from mldiag.viewers.xprof import XPROF

BACKENDS = {backend.name: backend for backend in (TENSORBOARD, XPROF)}
