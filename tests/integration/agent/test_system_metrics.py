from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pynvml
import pytest
from tpu_info import device, metrics
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as service

from mldiag.agent.system.cgroup import find_cgroup
from mldiag.agent.system.gpu import Gpus
from mldiag.agent.system.tpu import Tpus
from mldiag.viewers.ports import free_port
from tests.support.limits import in_cgroup
from tests.support.user import wait_for

MB = 2**20


def test_the_whole_process_tree_and_the_host_are_measured(user):
    child = user.script("""
        held = bytearray(b"x") * (300 * 2**20)
        while time.process_time() < 2: pass
    """)
    user.run(["sh", "-c", '"$@"; true', "sh", *child])
    run = user.latest()

    def peak(name):
        return max(run.series(f"system/{name}").values)

    assert 300 * MB < peak("process/memory_bytes") < 400 * MB
    assert peak("process/count") == 2
    assert 10 < peak("process/cpu_percent") <= 200
    assert peak("host/memory_total_bytes") > peak("host/memory_used_bytes") > 300 * MB
    assert min(peak("disk/free_bytes"), peak("shm/free_bytes"), peak("host/cpu_percent")) > 0
    assert {"system/network/sent_bytes_per_s", "system/shm/used_bytes"} <= set(run.metric_names())


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_cgroup_v2_takes_the_tightest_limit_above_the_job_and_leaves_out_cache(tmp_path):
    lay_out(
        tmp_path,
        {
            "proc/cgroup": "0::/pod/job\n",
            "proc/mountinfo": f"35 24 0:30 / {tmp_path}/c\\040g rw shared:9 - cgroup2 cgroup2 rw\n",
            "c g/pod/job/memory.max": "max\n",
            "c g/pod/memory.max": "1000\n",
            "c g/pod/memory.current": "900\n",
            "c g/pod/memory.stat": "anon 500\ninactive_file 300\n",
            "c g/pod/memory.events": "oom 3\noom_kill 2\n",
        },
    )
    group = find_cgroup(tmp_path / "proc")
    assert (group.limit, group.used(), group.oom_kills()) == (1000, 600, 2)


@pytest.mark.parametrize(("written", "limit"), [("2000", 2000), ("9223372036854771712", None)])
def test_cgroup_v1_is_found_where_a_container_mounts_it(tmp_path, written, limit):
    lay_out(
        tmp_path,
        {
            "proc/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
            "proc/mountinfo": f"1 2 0:1 / {tmp_path}/unified rw - cgroup2 none rw\n"
            f"3 2 0:2 /docker/abc {tmp_path}/memory ro - cgroup cgroup rw,memory\n",
            "memory/memory.limit_in_bytes": written,
            "memory/memory.usage_in_bytes": "900",
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100\n",
        },
    )
    group = find_cgroup(tmp_path / "proc")
    assert (group.limit, group.used()) == (limit, 800)


def test_data_ships_sooner_as_memory_nears_a_real_limit(small_cgroup, user):
    script = user.script(f"""
        from mldiag.agent.system.cgroup import Path, find_cgroup
        time.sleep(3)
        group, held = find_cgroup(Path("/proc/self")), []
        while group.used() < 0.9 * {400 * MB}:
            held.append(bytearray(b"x") * 2**20)
        metrics.record("late", 1)
        input()
    """)
    inside = in_cgroup(small_cgroup, user.wrapped(script))
    process = user.start(inside, env={"MLDIAG_SHIP_INTERVAL": "10min"}, stdin=-1)
    wait_for(lambda: user.runs() and "late" in user.latest().metric_names(), 40)
    process.communicate("\n")
    run = user.latest()
    assert set(run.series("system/cgroup/memory_limit_bytes").values) == {400 * MB}
    assert 85 < max(run.series("system/cgroup/memory_percent").values) <= 100


def test_a_gpu_that_cannot_report_one_figure_still_reports_the_others():
    def utilization(handle):
        if handle == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return pynvml.c_nvmlUtilization_t(gpu=93, memory=10)

    calls = {
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": utilization,
        "nvmlDeviceGetMemoryInfo": lambda handle: pynvml.c_nvmlMemory_t(total=80, used=30 + handle),
        "nvmlDeviceGetPowerUsage": lambda handle: 250_000,
    }
    assert all(hasattr(pynvml, name) for name in calls)
    values = Gpus(SimpleNamespace(NVMLError=pynvml.NVMLError, **calls)).sample()
    assert (values["gpu/0/utilization_percent"], values["gpu/0/power_watts"]) == (93, 250)
    assert (values["gpu/1/memory_used_bytes"], "gpu/1/utilization_percent" in values) == (31, False)


def test_a_real_gpu_is_measured(user):
    if Gpus.find() is None:
        pytest.skip("this machine has no NVIDIA GPU")
    user.run(["sleep", "3"])
    assert user.latest().series("system/gpu/0/memory_total_bytes").values[0] > 2**30
    assert user.latest().environment["devices"][0]["kind"] == "gpu"


def test_tpu_figures_are_read_through_googles_client_once_the_runtime_answers():
    gauges = {
        metrics.MetricName.TOTAL_MEMORY.value: {"as_int": 16},
        metrics.MetricName.MEMORY_USAGE.value: {"as_int": 4},
        metrics.MetricName.DUTY_CYCLE_PCT.value: {"as_double": 87.5},
    }

    class Runtime(service.RuntimeMetricServiceServicer):
        def GetRuntimeMetric(self, request, context):
            rows = [{"attribute": {"value": {"int_attr": 0}}, "gauge": gauges[request.metric_name]}]
            return messages.MetricResponse(metric={"metrics": rows})

    address = f"127.0.0.1:{free_port()}"
    tpus = Tpus(device.TpuChip.V5E, 1, address)
    assert tpus.sample() == {}
    server = grpc.server(ThreadPoolExecutor(1))
    service.add_RuntimeMetricServiceServicer_to_server(Runtime(), server)
    server.add_secure_port(address, grpc.local_server_credentials())
    server.start()
    try:
        values = wait_for(tpus.sample)
    finally:
        server.stop(0).wait()
    assert values == {
        "tpu/0/duty_cycle_percent": 87.5,
        "tpu/0/hbm_used_bytes": 4,
        "tpu/0/hbm_total_bytes": 16,
    }
    assert tpus.describe() == [{"kind": "tpu", "index": 0, "name": "TPU v5e"}]


def test_memory_that_forks_share_with_their_parent_counts_once(user):
    script = user.script("""
        shared = b"x" * 300 * 2**20
        for _ in range(3):
            if os.fork() == 0:
                own = b"y" * 50 * 2**20
                time.sleep(3); os._exit(0)
        for _ in range(3): os.wait()
    """)
    user.run(script, env={"MLDIAG_SAMPLE_INTERVAL": "500ms"})
    assert 440 * MB < max(user.latest().series("system/process/memory_bytes").values) < 550 * MB
