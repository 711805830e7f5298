"""Ends a pod's run with what Kubernetes knows, unless its agent has said all there is."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable

from mldiag.job import Job
from mldiag.model.secrets import Masker
from mldiag.model.states import UNSUCCESSFUL, Outcome
from mldiag.remote.finalizer import Account, Ending, Finalizer
from mldiag.remote.kubernetes.pod_status import PodSnapshot, seconds

_DELETED = "The pod was deleted before its job had ended."


def conclude(
    job: Job, seen: PodSnapshot, blame: str | None, masker: Masker, say: Callable[[str], None]
) -> Ending:
    """``blame`` is the orchestrator's reason for giving up, which counts if the pod has none."""
    outsider = Finalizer(job, masker, say)
    agent = next(reversed(outsider.writers()), None)
    ended, troubles = seen.outcome(job.skip_exit_codes), seen.troubles()
    if ended and ended.state not in UNSUCCESSFUL:
        troubles = []
    elif not (troubles or ended or seen.is_deleted) and blame:
        troubles = [blame]
    if agent and agent.outcome and (not troubles or agent.outcome.state not in UNSUCCESSFUL):
        outsider.point_from_home(agent)
        return Ending(agent.verdict, agent.last_metrics, is_news=False)
    if troubles:
        outcome = dataclasses.replace(ended or Outcome("failed"), state="failed", error=troubles[0])
    elif seen.is_deleted and (ended is None or ended.state in UNSUCCESSFUL):
        outcome = Outcome("cancelled", ended.exit_code if ended else None, "SIGTERM", _DELETED)
    else:
        outcome = ended or Outcome("cancelled", signal="SIGTERM")
    started_at = seconds(seen.pod.get("metadata", {}).get("creationTimestamp")) or time.time()
    ended_at = seconds(seen.state.get("terminated", {}).get("finishedAt")) or time.time()
    account = Account(outcome, started_at, ended_at, troubles, list(seen.lines()), seen.history())
    status = outsider.closing(job.host, agent, account)
    outsider.write(status, () if agent else account.log)
    outsider.publish_ends()
    return Ending(status.verdict, status.last_metrics)
