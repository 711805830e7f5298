from fastapi import APIRouter

from mldiag.console.state import Console
from mldiag.logs import LogMetrics

router = APIRouter()


def log_metrics_of(console: Console) -> LogMetrics:
    return LogMetrics(console.settings.store)
