"""Trains a small PyTorch network on data that it generates. It has no code for diagnostics."""

import argparse

import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

BATCH, FEATURES, HIDDEN = 1024, 16, 256


def make_batch():
    inputs = torch.randn(BATCH, FEATURES)
    return inputs, torch.sin(inputs[:, 0]) + 0.5 * inputs[:, 1] - torch.tanh(inputs[:, 2])


def train(steps, log_dir):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    with SummaryWriter(log_dir) as writer:
        for step in range(steps):
            inputs, targets = make_batch()
            loss = nn.functional.mse_loss(model(inputs).squeeze(-1), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            writer.add_scalar("loss", loss.item(), step)
            if step % 100 == 0:
                writer.add_histogram("hidden/weights", model[0].weight, step)
                print(f"step {step}: loss {loss.item():.4f}", flush=True)
    return loss.item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--log-dir", default="runs")
    print(f"{train(**vars(parser.parse_args())):.4f}")
