"""Puts a trial's files together from its framework's parts.

In a script, ``args.amount`` is the size of the plant and ``args.every`` the steps between its calls. Both are
zero when the plant is removed.
"""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from benchmarks.findings import slow_code
from benchmarks.findings.trials import BATCH, Trial

DATA = f"""
BATCH = {BATCH}
rng = np.random.default_rng(0)
X = rng.standard_normal((4096, 256), dtype="float32")
Y = rng.integers(0, 10, 4096)
"""
DUE = "if args.every and (step + 1) % args.every == 0:"
STAGE = "stage = (step + 1) // args.every if args.every else 0"
# A model ignores these columns. A larger batch would be a new shape too, but would add to its work.
PADDED = "x = np.pad(x, ((0, 0), (0, stage)))"
NOW_AND_THEN = "if (step + 1) % 60 == 0:"


@dataclass(frozen=True)
class Parts:
    """A script's source. It is indented as it was written here."""

    imports: str
    definitions: list[str]
    main: list[str]
    function: str = ""  # the slow one, if it is not one of slow_code's


def block(*pieces: str, depth: int = 0) -> str:
    """Joins pieces of source, whatever their own indentation, at a depth of indentation."""
    lines = "".join(textwrap.dedent(piece).strip("\n") + "\n" for piece in pieces if piece.strip())
    return textwrap.indent(lines, "    " * depth)


def nested(head: str, *body: str) -> str:
    return block(head) + block(*body, depth=1)


def slowed(trial: Trial, kind: str, value: str) -> str:
    """Returns an expression for a value, which passes through the slow function if that is of this kind."""
    return f"{trial.function}({value}, args.amount)" if trial.kind == kind else value


def numpy_batches(trial: Trial) -> str:
    """Returns a generator of batches, or a function that returns one."""
    rows, batch = "rows = rng.integers(0, len(X), BATCH)", f"{slowed(trial, 'input', 'X[rows]')}, Y[rows]"
    if trial.loader == "function":
        return nested("def get_batch():", rows, f"return {batch}")
    return nested("def stream():", nested("while True:", rows, f"yield {batch}"))


def loop(trial: Trial, *body: str, loss: str = "float(loss)") -> str:
    """Returns a training loop over ``batches`` or ``get_batch``, which shows its loss and times its steps."""
    steps = "bar" if trial.output == "bar" else "range(args.steps)"
    head, fetch = f"for step, (x, y) in zip({steps}, batches):", ""
    if trial.loader == "function":
        head, fetch = f"for step in {steps}:", "x, y = get_batch()"
    printed = f'print(f"step {{step}} loss {{{loss}:.4f}}")'
    shown = {
        "each step": printed,
        "now and then": nested("if step % 20 == 4:", printed),
        "bar": f"bar.set_postfix(loss={loss}, refresh=False)",
    }[trial.output]
    python = slowed(trial, "python", "y") if trial.kind == "python" else ""
    bar = "from tqdm import trange\nbar = trange(args.steps)" if trial.output == "bar" else ""
    return block(bar, nested(head, fetch, *body, shown, python, "stopwatch.tick()"))


def stop(trial: Trial, plant: str = "") -> str:
    """Returns the statement that ends the timing. ``plant`` is an expression that costs ``n`` units."""
    plant = f"{trial.function}(X[:BATCH], n)" if trial.mechanism else plant
    return f"stopwatch.stop(args, lambda n: {plant})" if plant else "stopwatch.stop(args)"


def files(trial: Trial, parts: Parts) -> dict[str, str]:
    """Returns the source of each of a trial's files, by its path."""
    function = block(parts.function)
    if trial.function and trial.mechanism:
        function = slow_code.slow_function(trial.function, trial.mechanism, trial.library)
    function, others = f"{slow_code.imports_for(function)}\n\n{function}", {}
    if trial.module != "train":
        others = {f"{trial.module.replace('.', '/')}.py": function}
        function = f"from {trial.module} import {trial.function}"
    main = block(*parts.main)
    if trial.in_main:
        main = nested("def main():", main) + "\n\nmain()\n"
    start = block("import numpy as np", parts.imports, "import stopwatch")
    pieces = [start, function, DATA, *parts.definitions, main]
    return {"train.py": "\n\n".join(block(piece) for piece in pieces if piece.strip()), **others}
