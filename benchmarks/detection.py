"""Measures what detection costs an unmodified script with 20 ms steps, and the agent beside it.

A bare and a wrapped copy of each script take turns. It exits 1 if a target is missed.
"""

from __future__ import annotations

import sys
from pathlib import Path

import psutil

import mldiag
from benchmarks.profiling import MLDIAG, OVERHEAD_TARGET, verdict, workplace
from benchmarks.sandbox import leave_network
from benchmarks.turns import Script, interval, loop_source, percent_slower, started, take_turns

ROUNDS, STEPS, AGENT_STEPS = 32, 50, 1000
AGENT_TARGET = 2.0  # percent of a core
_PRINT = 'print(f"step {step}: loss {loss:.4f}, accuracy {1 - loss:.4f}, lr {loss / 100:.2e}")'
_TORCH = "import torch\nw = torch.ones(8, requires_grad=True)"
# What each script does first, and what it does in a step besides its sleep.
SCRIPTS = {
    "Prints three values": ("", _PRINT),
    "W&B, three values": (
        "import wandb\nwandb.init()",
        'wandb.log({"loss": loss, "accuracy": 1 - loss, "lr": loss / 100}, step=step)',
    ),
    "A tqdm postfix": (
        "import tqdm\nbar = tqdm.tqdm()",
        "bar.set_postfix(loss=loss, refresh=False); bar.update()",
    ),
    "A PyTorch optimizer, and prints": (
        f"{_TORCH}\noptimizer = torch.optim.SGD([w])",
        f"optimizer.zero_grad(); w.sum().backward(); optimizer.step(); {_PRINT}",
    ),
    "PyTorch by hand, and prints": (
        _TORCH,
        f"w.grad = None; w.sum().backward(); w.data.add_(w.grad, alpha=-0.1); {_PRINT}",
    ),
    "A jitted JAX step, and prints": (
        "import jax\nw = jax.numpy.ones(8)\nupdate = jax.jit(lambda w: w - 0.1 * jax.grad(jax.numpy.sum)(w))",
        f"w = update(w).block_until_ready(); {_PRINT}",
    ),
    "A `tf.function` step, and prints": (
        "import tensorflow as tf\nw = tf.Variable(tf.ones(8))\n@tf.function\ndef update():\n"
        "    with tf.GradientTape() as tape:\n        total = tf.reduce_sum(w)\n"
        "    w.assign_sub(0.1 * tape.gradient(total, w))",
        f"update(); {_PRINT}",
    ),
}


def agent_percent(script: Script) -> float:
    """Measures the agent and its relay together."""
    parent = psutil.Process(script.process.pid)
    ours = [parent, *(each for each in parent.children() if "relay" in " ".join(each.cmdline()))]
    before = sum(sum(each.cpu_times()[:2]) for each in ours)
    seconds = script.seconds_a_step(AGENT_STEPS) * AGENT_STEPS
    return 100 * (sum(sum(each.cpu_times()[:2]) for each in ours) - before) / seconds


def measure(setup: str, step: str) -> tuple[list[float], float]:
    """Returns the percent that each round's wrapped steps were slower, and the agent's share of a core."""
    Path("train.py").write_text(loop_source(setup, f"time.sleep(0.02)\nloss = 1 / (step + 2)\n{step}"))
    python = [sys.executable, "train.py"]
    with started(python, "bare") as bare, started([*MLDIAG, "run", "--", *python], "wrapped") as wrapped:
        for script in (bare, wrapped):
            script.seconds_a_step(3 * STEPS)
        rounds = [take_turns([wrapped, bare], STEPS, number) for number in range(ROUNDS)]
        extra = [percent_slower(seconds[wrapped], seconds[bare]) for seconds in rounds]
        agent = agent_percent(wrapped)
    if (found := len(mldiag.open_store().run("latest").series("loss"))) < (ROUNDS + 3) * STEPS + AGENT_STEPS:
        raise SystemExit(f"error: only {found} losses were found")
    return extra, agent


def main() -> None:
    leave_network()
    print("| Script with 20 ms steps | Over the bare one | The agent, % of a core |\n| --- | ---: | ---: |")
    met = True
    for name, parts in SCRIPTS.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        with workplace():
            extra, agent = measure(*parts)
        mean, doubt = interval(extra)
        print(f"| {name} | {mean:+.2f}% ± {doubt:.2f} | {agent:.2f} |", flush=True)
        met = met and mean <= OVERHEAD_TARGET and agent < AGENT_TARGET
    target = (
        f"a step takes at most {OVERHEAD_TARGET}% longer, and the agent under {AGENT_TARGET:g}% of a core"
    )
    sys.exit(not verdict(met, target))


if __name__ == "__main__":
    main()
