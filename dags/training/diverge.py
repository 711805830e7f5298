"""Fails on purpose, because its learning rate keeps rising. The last error in its log is not the cause."""

import logging
import time

import mldiag
from mldiag import metrics


def train() -> None:
    weight = 5.0
    for step in mldiag.steps(range(1000)):
        learning_rate = 0.02 * (step + 1)
        weight -= learning_rate * 2 * (weight - 1) + 0.01
        loss = (weight - 1) * (weight - 1)
        metrics.record({metrics.LOSS: loss, metrics.LEARNING_RATE: learning_rate})
        if step == 20:
            logging.warning("could not upload a sample: 503 Service Unavailable")
        if step % 50 == 0:
            print(f"step {step} loss {loss:.4g}", flush=True)
        if loss == float("inf"):
            raise FloatingPointError(f"the loss is {loss} at step {step}")
        time.sleep(0.002)


if __name__ == "__main__":
    try:
        train()
    finally:
        with open("checkpoints/best.ckpt", "rb") as best:
            print(f"exporting {len(best.read())} bytes")
