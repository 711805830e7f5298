import math

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mldiag.agent.process.exit_report import ExitReport
from mldiag.job import Job
from mldiag.model.findings import Finding
from mldiag.model.states import Outcome
from mldiag.model.step_parts import Place
from mldiag.settings import Settings
from mldiag_kfp.artifacts import kfp_metrics, markdown


def rendered(name, console_url="http://console.test", store="/runs", findings=()):
    """The pieces of text and the links, as a Markdown parser reads them."""
    job = Job(Settings(store, store, console_url=console_url), name, run_id="abc")
    summary = ExitReport("abc", name, "1", Outcome("succeeded", 0), 9, {name: 0.5}, None, [], "", True)
    summary.findings.extend(findings)
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown(job, summary))
    inline = [block.children for block in blocks if block.type == "inline"]
    links = [piece.attrs["href"] for pieces in inline for piece in pieces if piece.type == "link_open"]
    return [[(piece.type, piece.content) for piece in pieces] for pieces in inline], links


@given(st.text("ab1 -._/\\`*[]()<>#!|~&:;@=+é", min_size=1).map(str.strip).filter(bool))
@example("[click](https://evil.test) <img src=x> ![](x) <https://evil.test> &amp;")
@example("1. first")
def test_a_users_names_stay_text(name):
    pieces, links = rendered(name)
    assert (pieces[0], pieces[-1]) == ([("text", name)], [("text", f"{name}: 0.5")])
    assert len(links) == 3


def test_the_summary_has_every_finding_as_text():
    name = "[click](https://evil.test) <img src=x> __call__ *a*"
    first = Finding(
        "input", f"In {name}.", "Set num_workers.", 0.6, 3, Place(f"/{name}.py", 41, name), 2.5, [name]
    )
    second = Finding("unused_resources", "GPU 1 is unused.", "Ask for one.", None)
    pieces, links = rendered("loss", findings=[first, second])
    texts = ["".join(content for _, content in each) for each in pieces]
    assert texts[texts.index("Findings") + 1 : texts.index("Last metrics")] == [
        f"Waits for input, up to 2.5x faster without it. In {name}. Set num_workers.",
        f"/{name}.py:41, in {name}",
        name,
        "Unused resources. GPU 1 is unused. Ask for one.",
    ]
    assert len(links) == 3
    assert [("text", "Findings")] not in rendered("loss")[0]


def test_a_line_break_in_a_name_is_spelled_out():
    assert rendered("a\n\n# b")[0][-1] == [("text", "a\\n\\n# b: 0.5")]


def test_the_links_survive_brackets_in_the_consoles_address():
    page = "http://[::1]:8765/a)b/runs/abc"
    links = rendered("loss", "http://[::1]:8765/a)b")[1]
    escaped = page.replace(")", "%29")
    assert links == [escaped, f"{escaped}/tensorboard", f"{escaped}/profiles"]


def test_without_a_console_the_summary_gives_the_command_that_serves_the_links():
    pieces, links = rendered("loss", None, "/my runs")
    assert links[0] == "http://127.0.0.1:8765/runs/abc"
    assert pieces[3][0][1].endswith("mldiag serve --store '/my runs'")


def test_metrics_that_kfp_cannot_store_are_left_out():
    unstorable = {"a": math.nan, "b": -math.inf, "Loss": 2, "display_name": 1, "x" * 256: 1, "\ud800": 1}
    assert kfp_metrics({"loss": 0.5, **unstorable, "eval/größe": 3}) == {"loss": 0.5, "eval/größe": 3}


def test_the_summary_and_the_log_write_numbers_as_the_console_does():
    values = {"loss": math.nan, "step_time": 4.768e-6}
    summary = ExitReport("abc", "fit", "1", Outcome("succeeded", 0), 9, values, "device", [], "", True)
    assert "run abc succeeded at step 9: loss=NaN, step_time=4.77 µs" in summary.lines()
    assert "- loss: NaN" in markdown(Job(Settings("/runs", "/runs"), "fit", run_id="abc"), summary)
