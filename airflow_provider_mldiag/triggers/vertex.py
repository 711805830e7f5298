"""Unlike Google's own triggers, this one outlasts an outage and cancels a killed task's job."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Sequence
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_provider_mldiag.connection import lend_connection
from mldiag.model.states import describe_error
from mldiag.vertex.ending import Heartbeat, store_cancellation
from mldiag.vertex.service import Vertex, is_passing
from mldiag.vertex.state import State

_cancellations: set[asyncio.Task[None]] = set()  # the loop alone would not keep them alive


@dataclasses.dataclass(frozen=True)
class Access:
    """How to reach Vertex AI. Airflow stores it, so it names the connection and holds no credentials."""

    project: str | None
    location: str
    gcp_conn_id: str
    impersonation_chain: str | Sequence[str] | None
    endpoint: str | None

    def open(self) -> Vertex:
        from airflow.providers.google.common.hooks.base_google import GoogleBaseHook

        hook = GoogleBaseHook(gcp_conn_id=self.gcp_conn_id, impersonation_chain=self.impersonation_chain)
        return Vertex(self.project or hook.project_id, self.location, hook.get_credentials(), self.endpoint)


class VertexJobTrigger(BaseTrigger):
    def __init__(
        self,
        access: dict[str, Any],
        name: str,
        every: float,
        pending_timeout: float | None,
        deadline: float | None,
        cancel_on_kill: bool,
        store: str,
        run_id: str,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.store, self.run_id = store, run_id
        self.access, self.name, self.every = access, name, every
        self.pending_timeout, self.deadline, self.cancel_on_kill = pending_timeout, deadline, cancel_on_kill

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = (
            "access",
            "name",
            "every",
            "pending_timeout",
            "deadline",
            "cancel_on_kill",
            "store",
            "run_id",
        )
        return f"{__name__}.{type(self).__name__}", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        vertex, heart = None, Heartbeat(self.store, self.run_id)
        while True:
            try:
                vertex = vertex or await self._open()
                state = await asyncio.to_thread(State.read, vertex, self.name)
                if state.has_ended or state.reason_to_give_up(self.pending_timeout, self.deadline):
                    break
                if heart.is_due:
                    await sync_to_async(lend_connection)(in_task=True)
                    await asyncio.to_thread(heart.beat)
            except Exception as error:
                if not is_passing(error):
                    raise
                self.log.warning("mldiag: the job's state cannot be read for now: %s", describe_error(error))
            await asyncio.sleep(self.every)
        yield TriggerEvent({"name": self.name, "deadline": self.deadline})  # type: ignore[no-untyped-call]

    async def on_kill(self) -> None:
        """Airflow 3.3 calls it when the task is cleared or marked, and not when the triggerer restarts."""
        if self.cancel_on_kill:
            # Airflow cancels the trigger again every second until it has ended, and this call with it.
            _cancellations.add(cancellation := asyncio.create_task(self._cancel()))
            cancellation.add_done_callback(_cancellations.discard)
            await asyncio.shield(cancellation)

    async def _cancel(self) -> None:
        try:
            await asyncio.to_thread((await self._open()).cancel, self.name)
            await sync_to_async(lend_connection)(in_task=True)
            await asyncio.to_thread(store_cancellation, self.store, self.run_id)
        except Exception as error:
            self.log.warning("mldiag: cancelling %s has failed: %s", self.name, describe_error(error))

    async def _open(self) -> Vertex:
        # Not to_thread: a connection is fetched through the triggerer's own loop.
        return await sync_to_async(Access(**self.access).open)()
