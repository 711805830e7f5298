"""Links that are known only once the task has run, and so are stored as XComs."""

from __future__ import annotations

from typing import Any

from airflow.providers.common.compat.sdk import BaseOperatorLink


class PushedLink(BaseOperatorLink):
    """A link whose address the task pushes under ``xcom_key``."""

    @property
    def xcom_key(self) -> str:
        return f"mldiag_link_{type(self).__name__}"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from airflow.providers.common.compat.sdk import XCom

        return str(XCom.get_value(key=self.xcom_key, ti_key=ti_key) or "")


class ComparisonLink(PushedLink):
    """Leads from a gate to the comparison that it made."""

    name = "Comparison"
