"""The XProf backend, whose routes also serve TensorBoard's Profile tab."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import urlencode

from mldiag.store.formats.layout import profile_host
from mldiag.viewers.allowlist import any_text, asset, data, file_name, one_of, page, relative_path, word
from mldiag.viewers.interface import ViewerBackend, run_privately
from mldiag.viewers.located import LocatedAttempt


def _arguments(folder: Path, port: int) -> list[str]:
    return [*run_privately("xprof.server"), f"--logdir={folder}", f"--port={port}"]


def landing_url(attempt: LocatedAttempt, session: str) -> str:
    """Returns the URL of a session's trace viewer, relative to the viewer."""
    first = min(attempt.traces(session), key=lambda trace: trace.capture.rank)
    host = profile_host(first.writer.host, first.capture.rank)
    query = {"run": f"{attempt.label}/{session}", "tag": "trace_viewer@", "host": host}
    return f"data/plugin/profile/?{urlencode(query)}"


_SELECTORS = {
    "run": relative_path,
    **dict.fromkeys(("tag", "host", "hosts", "module_name", "hlo_module", "program_id"), file_name),
    "device_type": word,
    # These would read any folder. Its pages send them empty.
    **dict.fromkeys(("session_path", "run_path"), one_of("")),
}
_OPTIONS = {
    **dict.fromkeys(("event_name", "kernel_name", "node_name", "search_prefix", "tqx"), any_text),
    **dict.fromkeys(
        (
            *("duration_ms", "end_time_ms", "format", "full_dma", "graph_width", "group_by"),
            *("group_tiny_events", "memory_space", "merge_fusion", "names_only", "perfetto"),
            *("program_serving_metadata", "refresh_suggestion", "request_type", "resolution"),
            *("search_metadata", "show_metadata", "show_zeros", "start_time_ms", "type", "unique_id"),
            *("use_saved_result", "view_memory_allocation_timeline"),
        ),
        word,
    ),
}
# The page puts its tool into the address, and a reload asks for that.
_TOOLS = (
    "empty|events_db|framework_op_stats|graph_viewer|hlo_stats|inference_profile|"
    "input_pipeline_analyzer|kernel_stats|kernel_utilization|kernel_viewer|megascale_perfetto|"
    "megascale_stats|memory_profile|memory_viewer|op_profile|overview_page|perf_counters|pod_viewer|"
    "roofline_model|smart_suggestion|stack_trace_page|trace_viewer|utilization_viewer"
)
_PLUGIN = "data/plugin/profile/"

# Not capture_profile, which connects to any address given, nor generate_cache, which writes to any folder.
ROUTES = (
    page(rf"{_PLUGIN}(?:index\.html|trace_viewer_index\.html|(?:{_TOOLS})[@^]?(?:/[\w-]+)*)?"),
    asset(rf"{_PLUGIN}(?:(?:bundle|index|runtime|trace_viewer_index|trace_viewer_v2|zone)\.js|styles\.css)"),
    asset(rf"{_PLUGIN}(?:(?:materialicons|material_symbols_outlined)\.woff2|trace_viewer_v2\.wasm)"),
    data(f"{_PLUGIN}(?:config|hosts|module_list|run_tools|runs|version)", False, **_SELECTORS),
    data(f"{_PLUGIN}(?:data|data_csv)", False, **_SELECTORS, **_OPTIONS),
)

XPROF = ViewerBackend("xprof", "XProf", ("traces",), _arguments, ROUTES, asks_at_limit=False)
