"""One file per tool. Each imports its library only inside functions, so that no process loads two."""

from benchmarks.tools import mldiag, mlflow, tensorboardx, trackio, wandb

OURS = mldiag.TOOL
PEERS = (trackio.TOOL, wandb.TOOL, mlflow.SYNC, mlflow.ASYNC, tensorboardx.TOOL)
TOOLS = {tool.name: tool for tool in (OURS, *PEERS)}
