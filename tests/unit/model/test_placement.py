import json

import pytest

from mldiag.model.placement import host_of, rank_info_of


def cluster(role, index, **sizes):
    return json.dumps(
        {"cluster": {r: ["h:1"] * n for r, n in sizes.items()}, "task": {"type": role, "index": index}}
    )


@pytest.mark.parametrize(
    ("variables", "rank", "world", "host"),
    [
        ({}, 0, 1, "machine"),
        ({"RANK": "5", "WORLD_SIZE": "8", "SLURM_PROCID": "1", "JOB_COMPLETION_INDEX": "1"}, 5, 8, "machine"),
        ({"TF_CONFIG": cluster("worker", 0, worker=2)}, 0, 2, "worker-0"),
        ({"TF_CONFIG": cluster("ps", 1, ps=2, worker=2, chief=1)}, 4, 5, "ps-1"),
        ({"TF_CONFIG": cluster("evaluator", 0, worker=2)}, 2, 3, "evaluator-0"),
        ({"CLUSTER_SPEC": cluster("workerpool1", 2, workerpool1=3, workerpool0=1)}, 3, 4, "workerpool1-2"),
        ({"CLUSTER_SPEC": cluster("workerpool0", 0, workerpool0=1)}, 0, 1, "machine"),
        (
            {"SLURM_PROCID": "4", "SLURM_NTASKS": "8", "SLURMD_NODENAME": "gpu7", "SLURM_LOCALID": "0"},
            4,
            8,
            "gpu7",
        ),
        ({"SLURM_PROCID": "6", "SLURMD_NODENAME": "gpu7", "SLURM_LOCALID": "2"}, 6, None, "gpu7-task2"),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4", "SLURM_PROCID": "0"}, 3, 4, "machine"),
        ({"JOB_COMPLETION_INDEX": "7"}, 7, None, "machine"),
        ({"RANK": "-1", "TF_CONFIG": "{}", "CLUSTER_SPEC": "[", "JOB_COMPLETION_INDEX": ""}, 0, 1, "machine"),
    ],
)
def test_rank_and_host_come_from_the_launchers_variables(variables, rank, world, host):
    place = rank_info_of(variables)
    assert (place.rank, place.world, host_of(variables, "machine")) == (rank, world, host)
