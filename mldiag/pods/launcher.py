"""The first process of a wrapped pod, or of any remote job whose host the submitter has named."""

from typing import NoReturn

from mldiag.remote.launch import launch


def main(_private_packages: str, spec: str, _uri: str, _inputs: str, *command: str) -> NoReturn:
    """Run the command under an agent. Any version's submitter calls this: never change the arguments."""
    launch(spec, command)
