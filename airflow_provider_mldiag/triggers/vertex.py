"""The trigger of the Vertex AI operators. Unlike Google's, it waits out outages and cancels on a kill."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Sequence
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_provider_mldiag.connection import use_store_connection
from mldiag.model.states import describe_error
from mldiag.remote.follower_status import Heartbeat, store_cancellation
from mldiag.vertex.backend import VertexBackend
from mldiag.vertex.client import VertexClient, is_transient

_cancellations: set[asyncio.Task[None]] = set()  # the loop alone would not keep them alive


@dataclasses.dataclass(frozen=True)
class VertexAccess:
    """Says how to reach Vertex AI. Airflow stores it, so it names the connection and holds no credentials."""

    project: str | None
    location: str
    gcp_conn_id: str
    impersonation_chain: str | Sequence[str] | None
    endpoint: str | None

    def open(self) -> VertexClient:
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

        hook = GoogleBaseHook(gcp_conn_id=self.gcp_conn_id, impersonation_chain=self.impersonation_chain)
        return VertexClient(
            self.project or hook.project_id, self.location, hook.get_credentials(), self.endpoint
        )


@dataclasses.dataclass(eq=False, repr=False)
class VertexJobTrigger(BaseTrigger):
    """Waits until a job ends or must be given up. Airflow stores its path and fields: never change them."""

    access: dict[str, Any]  # the fields of a VertexAccess
    name: str
    every: float  # the seconds between two reads of the job's state
    pending_timeout: float | None
    deadline: float | None
    cancel_on_kill: bool
    store: str
    run_id: str

    def __post_init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", dataclasses.asdict(self)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        backend, heartbeat = None, Heartbeat(self.store, self.run_id)
        while True:
            try:
                backend = backend or await self._open()
                snapshot = await asyncio.to_thread(backend.observe, self.name)
                if snapshot.outcome or snapshot.reason_to_give_up(self.pending_timeout, self.deadline):
                    break
                if heartbeat.is_due:
                    await sync_to_async(use_store_connection)(in_task=True)
                    await asyncio.to_thread(heartbeat.beat)
            except Exception as error:
                if not is_transient(error):
                    raise
                self.log.warning("mldiag: the job's state cannot be read for now: %s", describe_error(error))
            await asyncio.sleep(self.every)
        yield TriggerEvent({"name": self.name, "deadline": self.deadline})  # type: ignore[no-untyped-call]

    async def on_kill(self) -> None:
        """Cancel the job. Airflow 3.3 calls this when the task is cleared or marked, not on a restart."""
        if self.cancel_on_kill:
            # Airflow cancels the trigger again every second until it has ended, and this call with it.
            _cancellations.add(cancellation := asyncio.create_task(self._cancel()))
            cancellation.add_done_callback(_cancellations.discard)
            await asyncio.shield(cancellation)

    async def _cancel(self) -> None:
        try:
            await asyncio.to_thread((await self._open()).cancel, self.name)
            await sync_to_async(use_store_connection)(in_task=True)
            await asyncio.to_thread(store_cancellation, self.store, self.run_id)
        except Exception as error:
            self.log.warning("mldiag: cancelling %s has failed: %s", self.name, describe_error(error))

    async def _open(self) -> VertexBackend:
        # Not to_thread: a connection is fetched through the triggerer's own loop.
        return VertexBackend(await sync_to_async(VertexAccess(**self.access).open)())
