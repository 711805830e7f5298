"""What the destinations in Google Cloud share."""

from __future__ import annotations

import importlib.util

from mldiag.model.errors import SettingError
from mldiag.publish.destination import Destination
from mldiag.publish.google.rest import GoogleApi, GoogleError
from mldiag.settings import Settings


class GoogleDestination(Destination):
    """A destination that calls Google's REST APIs with the application default credentials."""

    extra = "google"
    required_setting: str | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.api = GoogleApi(settings.google_endpoint)

    @property
    def project(self) -> str:
        if project := self.settings.google_project or self.api.default_project:
            return project
        raise SettingError("The credentials name no project. Set google_project.")

    def check(self, name: str) -> None:
        if self.required_setting and not getattr(self.settings, self.required_setting):
            raise SettingError(f"publish_to has {name}, which needs the setting {self.required_setting}.")
        if not importlib.util.find_spec("gcsfs"):
            raise SettingError("publish_to needs Google's libraries. Install mldiag with its 'google' extra.")

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, GoogleError) and error.status == 400
