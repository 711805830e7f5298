"""``regression_gate``, where the pipeline is built. KFP needs its annotations to be evaluated."""

import os
from collections.abc import Mapping
from typing import Any

from kfp import dsl
from kfp.dsl import Markdown, Output

from mldiag.model.errors import SettingError
from mldiag.model.margins import parse_margins, parse_on_regression
from mldiag.remote import bootstrap
from mldiag_kfp import compat
from mldiag_kfp.options import checked_options


def regression_gate(
    of: Any,
    *,
    slower: Any = "10%",
    more_memory: Any = None,
    worse: Any = None,
    baseline: Any = None,
    on_regression: Any = "fail",
    base_image: str = "python:3.11",
    install_kfp_package: bool = True,
    store: str | os.PathLike[str] | None = None,
    console_url: str | None = None,
    install_from: str | os.PathLike[str] | None = None,
) -> Any:
    """A task that compares the task ``of`` with its baselines. docs/gates.md has the arguments."""
    if not isinstance(of, dsl.PipelineTask):
        raise SettingError("regression_gate takes a task: what calling the training component has returned.")
    if isinstance(worse, Mapping):
        worse = [f"{name}={margin}" for name, margin in worse.items()]
    worse = ",".join(worse) if isinstance(worse, (list, tuple)) else worse
    margins = {"slower": slower, "more_memory": more_memory, "worse": worse}
    parse_margins(**{name: value for name, value in margins.items() if _is_plain(value)})
    options = checked_options({"store": store, "console_url": console_url}, None, install_from, None)
    component = dsl.component(mldiag_gate, base_image=base_image, install_kfp_package=install_kfp_package)
    gate = component(
        # KFP's back end names a step's folder by its display name, and the local runner by its own.
        names=list(dict.fromkeys([of.name, compat.display_name(of) or of.name])),
        **{name: "" if value is None else value for name, value in {**margins, "baseline": baseline}.items()},
        on_regression=parse_on_regression(on_regression) if _is_plain(on_regression) else on_regression,
        options=options.encode(),
        installer=bootstrap.installer() if options.install_from else "",
    )
    return gate.after(of).set_caching_options(False)


def _is_plain(value: object) -> bool:
    """A pipeline's parameter is checked when the step runs."""
    return "{{channel:" not in str(value)


def mldiag_gate(
    names: list,  # type: ignore[type-arg]
    slower: str,
    more_memory: str,
    worse: str,
    baseline: str,
    on_regression: str,
    options: str,
    installer: str,
    report: Output[Markdown],
) -> None:
    # Only this function's text reaches the step.
    import importlib.util
    import subprocess
    import sys
    from pathlib import Path

    try:
        if installer and importlib.util.find_spec("mldiag_kfp") is None:
            command = [sys.executable, "-I", "-c", installer, options, report.uri, "{}", "mldiag_kfp.gate"]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise ImportError(f"Installing mldiag failed. {done.stdout}")
            sys.path.insert(0, done.stdout.strip())
        from mldiag_kfp.gate import main
    except ImportError as error:
        why = f"Nothing was compared: {error}. Give the gate a base_image that has mldiag, or install_from."
        if on_regression.strip().lower() != "warn":
            sys.exit(f"mldiag: {why}")
        print(f"mldiag: warning: {why}", file=sys.stderr)
        Path(report.path).parent.mkdir(parents=True, exist_ok=True)
        Path(report.path).write_text(why)
        return
    margins = {"slower": slower, "more_memory": more_memory, "worse": worse}
    given = {"names": names, "baseline": baseline, "on_regression": on_regression, **margins}
    if code := main(options, report.uri, report.path, given):
        sys.exit(code)
