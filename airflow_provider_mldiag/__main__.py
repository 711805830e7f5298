"""``python -m airflow_provider_mldiag COMMAND``: the ``mldiag`` command, with this Airflow's settings."""

from __future__ import annotations

import os
import sys

from airflow_provider_mldiag.connection import use_store_connection
from airflow_provider_mldiag.console import address
from airflow_provider_mldiag.identity import airflow_settings, as_variables
from mldiag import cli
from mldiag.model.errors import SettingError
from mldiag.probe.safety import say

if __name__ == "__main__":
    try:
        os.environ.update({name: text for name, text in as_variables().items() if not os.environ.get(name)})
        use_store_connection(in_task=False)
        if sys.argv[1:2] == ["doctor"] and (url := airflow_settings().console_url or address.for_logs()):
            os.environ["MLDIAG_CONSOLE_URL"] = url
    except SettingError as error:
        say(str(error))
        sys.exit(2)
    cli.main()
