"""The slow functions that are planted: what they do, what they are called, and where they are kept."""

from __future__ import annotations

import textwrap

# Bodies of a function of ``x`` and ``amount``. Each takes time in proportion to the amount.
COMPUTING = {
    "arithmetic": """
        total = 0.0
        for i in range(20 * amount):
            total += math.sqrt(i) * (i % 7)
    """,
    "strings": """
        words = ("The quick, brown Fox jumps over " * amount).split()
        cleaned = [re.sub(r"[^a-z]", "", word.lower()) for word in words]
        counts = {word: len(word) for word in cleaned}
    """,
    "json": """
        rows = [{"id": 7, "box": [0.25, 0.5, 0.125, 0.75], "label": "cat"}] * amount
        rows = json.loads(json.dumps(rows))
    """,
    "deepcopy": """
        history = [{"loss": [0.5, i], "tags": {"split": "train"}} for i in range(amount)]
        history = copy.deepcopy(history)
    """,
    "small NumPy": """
        row = np.ones(64)
        for _ in range(amount):
            row = np.clip(np.roll(row, 1) * 1.01, 0, 2)
    """,
    "large NumPy": """
        noise = np.random.standard_normal((amount, 256))
        spectrum = np.abs(np.fft.rfft(np.sort(noise)))
    """,
    "zlib": """
        packed = zlib.compress(random.randbytes(400 * amount))
    """,
}
STORAGE = {
    "sleep": """
        time.sleep(amount * 1e-5)
    """,
    "slow read": """
        with open(__file__, "rb") as file:
            select.select([], [], [], amount * 1e-5)
            header = file.read(256)
    """,
}
WAITING = {
    "sleep": STORAGE["sleep"],
    "subprocess": """
        subprocess.run(["sleep", f"{amount * 1e-5:.5f}"], check=True)
    """,
}
TENSORS = {
    "torch": """
        row, total = torch.ones(16), 0.0
        for i in range(amount):
            total += (row[i % 16] * 2).abs().item()
    """,
    "jax": """
        row, total = jnp.ones(16), 0.0
        for i in range(amount):
            total += float(jnp.abs(row * 2).sum())
    """,
    "tensorflow": """
        row, total = tf.ones(16), 0.0
        for i in range(amount):
            total += float(tf.reduce_sum(tf.abs(row * 2)))
    """,
}
# In a tf.data map, this becomes a part of the graph, and no Python runs.
GRAPH = """
    x = x + 1e-9 * tf.reduce_sum(tf.sort(tf.random.uniform([amount, 256]))[:, 0])
"""

VAGUE_NAMES = ("process", "helper", "do_work", "run_one", "apply_all", "handle", "fn2", "_impl", "go")
NAMES = {
    "input": ("augment", "read_record", "featurize", "parse_example", "to_sample"),
    "python": ("update_stats", "track", "compute_map", "log_extras", "postprocess"),
    "checkpoint": ("save_checkpoint", "snapshot", "persist", "dump_state"),
    "evaluation": ("validate", "run_eval", "score", "check_progress"),
}
MODULES = ("train", "train", "utils", "common", "lib.misc", "project.core.ops")

_IMPORTS = {
    **{
        f"{name}.": f"import {name}"
        for name in ("copy", "json", "math", "pickle", "random", "re", "select", "subprocess", "time", "zlib")
    },
    " np.": "import numpy as np",
    "torch.": "import torch",
    "jax.": "import jax",
    "jnp.": "import jax.numpy as jnp",
    "tf.": "import tensorflow as tf",
}


def imports_for(code: str) -> str:
    """Returns the import statements that a slow function needs."""
    return "".join(f"{statement}\n" for use, statement in _IMPORTS.items() if use in code)


def slow_function(name: str, mechanism: str, framework: str) -> str:
    """Returns the source of a function that returns its first argument, after a time that the second sets."""
    bodies = {**COMPUTING, **STORAGE, **WAITING, "small tensors": TENSORS[framework], "graph": GRAPH}
    body = textwrap.indent(textwrap.dedent(bodies[mechanism]).strip(), "    ")
    return f"def {name}(x, amount):\n    if not amount:\n        return x\n{body}\n    return x\n"
