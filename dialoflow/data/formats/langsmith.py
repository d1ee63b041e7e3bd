"""LangSmith's runs. A run's own `session_id` is its project; the thread's id is in its metadata."""

from collections.abc import Iterator

from dialoflow.data.columns import cell_text
from dialoflow.data.containers.documents import decoded
from dialoflow.data.conversations.api_calls import both_sides, session_in
from dialoflow.data.conversations.calls import read_calls
from dialoflow.data.conversations.log import Format, expect
from dialoflow.data.conversations.payloads import has_failed
from dialoflow.data.conversations.threads import Call
from dialoflow.data.options import ReadOptions, Record

_NO_CONVERSATION = ("tool", "retriever", "embedding", "prompt", "parser")


def _calls(run: Record, options: ReadOptions, above: Call | None = None) -> Iterator[Call]:
    extra = expect(decoded(run.get("extra") or None), dict, "extra")
    metadata = expect(decoded(extra.get("metadata") or run.get("metadata") or None), dict, "metadata")
    row = {name: run[name] for name in ("name", "tags", "start_time", options.system_column, "rating") if name in run}
    row |= {"metadata": metadata or None, "model": metadata.get("ls_model_name")}
    for name, feedback in expect(decoded(run.get("feedback_stats") or None), dict, "feedback_stats").items():
        row.setdefault(name, expect(feedback, dict, "feedback").get("avg"))
    span = cell_text(run.get("id"))
    parent = cell_text(run.get("parent_run_id")) or (above.span if above else None)
    trace = cell_text(run.get("trace_id")) or (above and above.trace) or parent or span
    own = run if options.id_column else {"thread_id": run.get("thread_id")}
    call = Call(None, row=row, id=trace, session=session_in(options, metadata, own), trace=trace, span=span)
    call.parent_span, call.has_failed = parent, has_failed(run)
    if run.get("run_type") not in _NO_CONVERSATION:
        both_sides(call, run.get("inputs"), run.get("outputs"), options)
        if run.get("status") == "pending" and call.is_unanswered:
            call.reply = []
    yield call
    for child in expect(run.get("child_runs") or None, list, "child_runs"):
        yield from _calls(expect(child, dict, "child run"), options, call)


FORMAT = Format(
    "LangSmith runs",
    applies=lambda log: "inputs" in log.first and bool(log.first.keys() & {"run_type", "outputs", "dotted_order"}),
    read=lambda log: read_calls(log, _calls),
)
