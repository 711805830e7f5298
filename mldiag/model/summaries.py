"""Validates the folder in which a script writes its own TensorBoard summaries."""

from mldiag.model.errors import SettingError


def parse_summary_dir(value: object) -> str:
    if "://" in str(value):
        raise SettingError("summary_dir is the local folder that the script writes its event files to.")
    return str(value).strip()
