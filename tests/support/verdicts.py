import textwrap

from mldiag.analysis.diagnosis.facts import Facts
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.analysis.diagnosis.verdicts import diagnose
from mldiag.model.secrets import Masker


def verdict_on(log, exit_code=1, **facts):
    log_filter = LogFilter(load_rules)
    log_filter.add(log if isinstance(log, bytes) else textwrap.dedent(log).encode())
    return diagnose(log_filter.excerpt(), Facts(exit_code, **facts), load_rules(), Masker())


def traceback(error, file="/app/train.py", code="step()", prefix=""):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 7, in run', f"    {code}", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


def steps(first, last):
    return "".join(f"step {step} loss 0.5\n" for step in range(first, last + 1))
