"""Names the series and groups that mldiag records, and interprets the names that users choose."""

from __future__ import annotations

import math
import re
from typing import Iterable, Mapping

# Groups keep a user's name from colliding with one of mldiag's.
USER = "user"
TIMING = "timing"
SYSTEM = "system"
STEP_PARTS = "step_parts"  # the parts of a step, from stack samples
DETECTED_TIMING = "detected_timing"  # of steps and phases that a hook saw
DETECTED = "detected"  # from a framework's own logs
SUMMARY = "summary"  # from the script's TensorBoard event files
PRINTED = "printed"  # from the lines of the job's output
LOG_METRIC = "log"  # from the user's own log-based metrics

# Each group of series, and how its source is named to users. Where a name is in several, the first counts.
SOURCES = {
    USER: "metrics.record",
    TIMING: "the script's own steps",
    DETECTED_TIMING: "detected steps",
    SYSTEM: "system samples",
    STEP_PARTS: "stack samples",
    DETECTED: "the framework's logs",
    SUMMARY: "TensorBoard summaries",
    "xgboost": "XGBoost's evaluations",
    "lightgbm": "LightGBM's evaluations",
    "accelerate": "Accelerate's trackers",
    "mlflow": "MLflow calls",
    "wandb": "W&B calls",
    "trackio": "trackio calls",
    "ray": "ray.train.report",
    "kfp": "KFP's Metrics",
    "tqdm": "the tqdm postfix",
    LOG_METRIC: "a log-based metric",
    PRINTED: "printed lines",
}
GROUPS = tuple(SOURCES)
TIMING_GROUPS = (TIMING, DETECTED_TIMING)
METRIC_GROUPS = tuple(group for group in GROUPS if group not in (*TIMING_GROUPS, SYSTEM, STEP_PARTS))
# What the script meant for a tracker or a reader. Only these are left out if they repeat another series.
FOUND_GROUPS = tuple(group for group in METRIC_GROUPS if group not in (USER, DETECTED, SUMMARY))
OUTPUT_GROUPS = (LOG_METRIC, PRINTED)  # the agent reads these from the output, which has no sure rank

# This group holds spans of a rank's time, not series: each row is an end and a length. Spans may overlap.
SPENT = "spent"
COMPILING, INPUT_WAIT, PROFILER = "compile", "input", "profiler"

# These groups hold corrections to a rank's earlier points, for what became known after they were stored.
# A row's columns are named for the series that it corrects, and it applies to points up to its own time.
MOVED = "moved"  # The value is added to their steps.
WITHDRAWN = "withdrawn"  # The value is a time. The points since then were not real, and are left out.
ROLLED_BACK = "rolled_back"  # The job went back to the row's step. The points from that step on are replaced.
CORRECTIONS = (MOVED, WITHDRAWN, ROLLED_BACK)
NOT_SERIES = (SPENT, *CORRECTIONS)

STEP_TIME = "step_time"
HOST_STEP_TIME = "step_time/host_timed"
DEVICE_STEP_TIME = "step_time/device_timed"
PHASE_PREFIX = "phase/"
EVALUATION, VALIDATION, CHECKPOINT = "evaluation", "validation", "checkpoint"  # detected phases
SYSTEM_PREFIX = "system/"
PART_PREFIX = "step_parts/"

MAX_NAME_LENGTH = 1000
MAX_SERIES = 50_000  # of one process

# XGBoost and LightGBM name an evaluation by its data and its objective, as in train-rmse or valid_0's l2.
_OBJECTIVES = (
    "rmsl?e|mae|mape|mphe|l[12]|huber|fair|quantile|poisson|gamma|tweedie|cross_entropy|deviance|nloglik"
)
_LOSS = re.compile(
    rf"loss|(?<![a-z])nll(?![a-z])|(?:-|'s )(?:gamma_)?(?:{_OBJECTIVES})(?:@[\d.]+)?$", re.IGNORECASE
)
_NOT_A_LOSS = re.compile(r"scale|best|(?<![a-z])min(?![a-z])|lowest|lossless", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(?<![a-z])(?:val|valid|validat(?:e|ion|ing)|eval|evaluat(?:e|ion|ing)|test|testing|dev|holdout|held.?out"
    r"|v(?=loss))(?:loss|acc|accuracy)?(?![a-z])"
)
_NEW_WORD = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def words_of(name: str) -> str:
    """A name's words in lower case, with spaces between them: ``valLoss`` and ``val/loss`` give the same."""
    return re.sub(r"[\W_]+", " ", _NEW_WORD.sub(" ", name).lower()).strip()


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name) and not _NOT_A_LOSS.search(name))


def main_loss(names: Iterable[str]) -> str | None:
    """Chooses the training loss among a run's series, or else a held-out one."""
    losses = filter(is_loss, names)
    return min(losses, key=lambda name: (is_held_out(name), len(name)), default=None)


def non_finite_loss(values: Mapping[str, float]) -> str | None:
    """Returns the name of a loss whose value is NaN or infinite, if there is one."""
    return next((name for name, value in values.items() if is_loss(name) and not math.isfinite(value)), None)


def is_held_out(name: str) -> bool:
    """Whether a series is measured on validation or test data."""
    return bool(_HELD_OUT.search(words_of(name)))
