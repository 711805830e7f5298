"""``failure_report``, where the pipeline is built. KFP needs its annotations to be evaluated."""

import os
from typing import Any

from kfp import dsl
from kfp.dsl import Markdown, Output, PipelineTaskFinalStatus

from mldiag.remote import bootstrap
from mldiag_kfp.options import checked_options


def failure_report(
    *,
    base_image: str = "python:3.11",
    install_kfp_package: bool = True,
    store: str | os.PathLike[str] | None = None,
    console_url: str | None = None,
    install_from: str | os.PathLike[str] | None = None,
) -> Any:
    """A task for ``dsl.ExitHandler`` that names the pipeline run's failed steps and their causes.

    The first two arguments are those of ``dsl.component``, and the others those of ``instrument``.
    """
    options = checked_options({"store": store, "console_url": console_url}, None, install_from, None)
    component = dsl.component(
        mldiag_failure_report, base_image=base_image, install_kfp_package=install_kfp_package
    )
    installer = bootstrap.installer() if options.install_from else ""
    return component(options=options.encode(), installer=installer).set_caching_options(False)


def mldiag_failure_report(
    status: PipelineTaskFinalStatus, options: str, installer: str, report: Output[Markdown]
) -> None:
    # Only this function's text reaches the step. It must not fail a pipeline that has succeeded.
    import importlib.util
    import subprocess
    import sys
    from pathlib import Path

    try:
        if installer and importlib.util.find_spec("mldiag_kfp") is None:
            command = [sys.executable, "-I", "-c", installer, options, report.uri, "{}", "mldiag_kfp.report"]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"Installing mldiag failed. {done.stdout}")
            sys.path.insert(0, done.stdout.strip())
        from mldiag_kfp.report import main

        main(options, report.uri, report.path, vars(status))
    except Exception as error:
        fix = " Give failure_report a base_image that has mldiag, or install_from."
        why = f"There is no failure report: {error}.{fix if isinstance(error, ImportError) else ''}"
        print(f"mldiag: warning: {why}", file=sys.stderr)
        Path(report.path).parent.mkdir(parents=True, exist_ok=True)
        Path(report.path).write_text(why)
