"""The exports of products, with the fields that their SDKs give them."""

import csv
import io
import json
import zipfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading_support import chat, rows_of, said

from dialoflow.data.inspection import inspect
from dialoflow.data.options import DialogueError, ReadOptions

START = 1710406800
TOOL_CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function"}]}
TOOL_RESULT = {"role": "tool", "tool_call_id": "1", "content": "18:00"}


def iso(step):
    return f"2024-03-14T09:{step // 60:02}:{step % 60:02}Z"


def openai_chat(session, step, messages, reply):
    choices = [{"index": 0, "message": {**reply, "refusal": None}, "finish_reason": "stop"}] if reply else None
    response = {"id": f"chatcmpl-{step}", "object": "chat.completion", "created": START + step, "choices": choices}
    request = {"model": "m", "messages": messages, "metadata": {"conversation_id": session}}
    return {
        "timestamp": iso(step),
        "request": request,
        "response": response if reply else {"error": {"message": "Down", "type": "server_error"}},
    }


def blocks(message):
    if message.get("tool_calls"):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    if message["role"] == "tool":
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "18:00"}]}
    thoughts = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}] * (message["role"] == "assistant")
    return {"role": message["role"], "content": [*thoughts, {"type": "text", "text": message["content"]}]}


def anthropic(session, step, messages, reply):
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    response = (
        {"id": f"msg_{step}", "type": "message", **blocks(reply), "stop_reason": "end_turn"} if reply else failure
    )
    request = {"model": "m", "max_tokens": 9, "system": "Be brief", "messages": list(map(blocks, messages))}
    return {"session_id": session, "time": iso(step), **request, "response": response}


def item(message):
    if message.get("tool_calls"):
        return {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": "1", "output": "18:00"}
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    return {"type": "message", "role": message["role"], "content": [{"type": kind, "text": message["content"]}]}


def openai_responses(session, step, messages, reply):
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    response = {"id": f"resp_{step}", "object": "response", "created_at": START + step, "conversation": {"id": session}}
    response |= {"output": [thought, item(reply)] if reply else [], "status": "completed" if reply else "failed"}
    return {"request": {"input": list(map(item, messages))}, "response": {**response, "text": {"format": {}}}}


def serialised(message):
    kind = {"user": "Human", "assistant": "AI", "tool": "Tool"}[message["role"]]
    fields = {"content": message["content"] or "", "type": kind.lower(), "tool_calls": message.get("tool_calls", [])}
    return {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", "schema", "messages", f"{kind}Message"],
        "kwargs": fields,
    }


def langsmith(session, step, messages, reply):
    generation = reply and {"text": reply["content"] or "", "type": "ChatGeneration", "message": serialised(reply)}
    run = {
        "id": f"r{step}",
        "trace_id": f"r{step}",
        "run_type": "llm",
        "session_id": "project",
        "start_time": iso(step),
    }
    run |= {"extra": {"metadata": {"thread_id": session}}, "inputs": {"messages": [list(map(serialised, messages))]}}
    return run | {"outputs": reply and {"generations": [[generation]]}, "error": None if reply else "Timeout"}


def langfuse(session, step, messages, reply):
    row = {"id": f"o{step}", "traceId": f"t{step}", "type": "GENERATION", "sessionId": session, "startTime": iso(step)}
    return row | {
        "input": json.dumps(messages),
        "output": reply and json.dumps(reply),
        "level": "DEFAULT" if reply else "ERROR",
    }


def parts(message):
    kind = "tool_call" if message.get("tool_calls") else "tool_call_response" if message["role"] == "tool" else "text"
    return {"role": message["role"], "parts": [{"type": kind, "content": message["content"]}]}


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": any_value(inner)} for key, inner in value.items()]}}
    return {} if value is None else {"stringValue": value}


def attributes(session, messages, reply):
    found = {"gen_ai.conversation.id": session, "gen_ai.input.messages": list(map(parts, messages))}
    return found | ({"gen_ai.output.messages": [parts(reply)]} if reply else {"error.type": "Timeout"})


def otlp(session, step, messages, reply):
    span = {"traceId": f"t{step}", "spanId": "1", "startTimeUnixNano": str((START + step) * 10**9)}
    span["attributes"] = any_value(attributes(session, messages, reply))["kvlistValue"]["values"]
    return {
        "resourceSpans": [{"scopeSpans": [{"spans": [span, {"traceId": f"t{step}", "spanId": "2", "name": "GET"}]}]}]
    }


def console_span(session, step, messages, reply):
    found = {
        key: json.dumps(value) if isinstance(value, list) else value
        for key, value in attributes(session, messages, reply).items()
    }
    span = {"name": "chat", "context": {"trace_id": f"0x{step}", "span_id": "0x1"}, "parent_id": None}
    return span | {"start_time": iso(step), "status": {"status_code": "UNSET"}, "attributes": found, "events": []}


PRODUCTS = {
    openai_chat: "OpenAI Chat Completions",
    anthropic: "Anthropic Messages",
    openai_responses: "OpenAI Responses",
    langsmith: "LangSmith runs",
    langfuse: "Langfuse traces",
    otlp: "OpenTelemetry GenAI spans",
    console_span: "OpenTelemetry GenAI spans",
}


def calls_of(name, events, window):
    """What an app that keeps `window` messages of history sends and gets, and the dialogue that its user saw."""
    calls, history, seen = [], [], []
    for number, event in enumerate(events):
        question, answer = chat(f"{name}q{number}|>{name}a{number}")
        request = [*(history[-window:] if window else []), question]
        if event == "tool":
            calls.append((request, TOOL_CALL))
            request = [*request, TOOL_CALL, TOOL_RESULT]
        if event == "regenerated":
            calls.append((request, chat(">Not kept.")[0]))
        calls.append((request, None if event == "failed" else answer))
        history += [question] if event == "failed" else [question, answer]
        seen += [question["content"], ">" + ("" if event == "failed" else answer["content"])]
    return calls, "|".join(seen)


@pytest.mark.parametrize("product", PRODUCTS, ids=lambda product: product.__name__)
@settings(max_examples=20)
@given(
    st.lists(st.lists(st.sampled_from(["plain", "tool", "failed", "regenerated"]), max_size=4), min_size=1, max_size=3),
    st.sampled_from([0, 2, 4, 100]),
    st.randoms(use_true_random=True),
)
def test_calls_in_any_order_give_what_each_user_saw(tmp_path_factory, product, sessions, window, generator):
    records, expected = [], []
    for number, events in enumerate(sessions):
        events = ["plain", *(event for event in events if window or event != "regenerated")]
        calls, seen = calls_of(f"s{number}", events, window)
        records += [product(f"s{number}", len(records) + step, *call) for step, call in enumerate(calls)]
        expected.append(seen)
    generator.shuffle(records)
    path = tmp_path_factory.getbasetemp() / "calls.jsonl"
    path.write_text("\n".join(map(json.dumps, records)), "utf-8")
    assert sorted(said(path)) == expected
    assert inspect(path, ReadOptions())["format"] == {PRODUCTS[product]: len(sessions)}


@pytest.mark.parametrize("product", PRODUCTS, ids=lambda product: product.__name__)
@pytest.mark.parametrize("direction", [1, -1])
def test_calls_without_a_session_are_joined_by_their_history(write, product, direction):
    texts = ["hi|>hello", "hi|>hello", "x|>y", "hi|>hello|a|>b", "hi|>hello|c|>d", "hi|>hello|a|>b|e|>f"]
    records = [product(None, step, chat(text)[:-1], chat(text)[-1]) for step, text in enumerate(texts)]
    assert sorted(said(write("a.jsonl", records[::direction]))) == [texts[5], texts[4], "x|>y"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a|>b", "a|>b|c|>d|e|>f"], ["a|>b|c|>d|e|>f"]),
        (["a|>b", "a|>b|c|>", "a|>b|e|>f"], ["a|>b|c|>|e|>f"]),
        (["a|>b", "a|>b|c|>", "a|>b|c|>d"], ["a|>b|c|>d"]),
        (["a|>b", "a|>b|c|>d", "a|>b|e|>f"], ["a|>b|e|>f"]),
        (["a|>b", "Title?|>T", "a|>b|c|>d"], ["a|>b|c|>d", "Title?|>T"]),
        (["yes|>b", "yes|>b", "yes|>"], ["yes|>b|yes|>b|yes|>"]),
        ([">hi|a|>b", ">hi|c|>d"], [">hi|a|>b|c|>d"]),
        (["a|><think>Hm.</think>b", "a|>b|c|>d"], ["a|>b|c|>d"]),
    ],
)
def test_gaps_retries_edits_and_side_calls(write, texts, expected):
    records = [langfuse("s", step, chat(text)[:-1], chat(text)[-1]) for step, text in enumerate(texts)]
    assert said(write("a.jsonl", records)) == expected


def test_snapshots_of_a_session_are_one_conversation(write):
    snapshots = [{"session_id": "s", "messages": chat(text)} for text in ("a|>b|c|>d", "a|>b")]
    assert said(write("a.jsonl", snapshots)) == ["a|>b|c|>d"]


def test_responses_that_name_the_one_before(write):
    def call(name, previous, asked, reply):
        return {
            "id": name,
            "object": "response",
            "previous_response_id": previous,
            "input": asked,
            "output": [item(reply)],
        }

    records = [
        call("resp_3", "resp_2", [item(TOOL_RESULT)], chat(">d")[0]),
        call("resp_9", None, "x", chat(">y")[0]),
        call("resp_2", "resp_1", "c", TOOL_CALL),
        call("resp_1", None, "a", chat(">b")[0]),
    ]
    assert said(write("a.jsonl", records)) == ["a|>b|c|>d", "x|>y"]


def test_replies_without_their_requests_are_refused(write):
    batch = {
        "custom_id": "1",
        "response": {"status_code": 200, "body": openai_chat("s", 0, [], chat(">b")[0])["response"]},
    }
    result = {
        "custom_id": "1",
        "result": {"type": "succeeded", "message": anthropic("s", 0, [], chat(">b")[0])["response"]},
    }
    for record in (batch, result):
        with pytest.raises(DialogueError, match="line 1: it holds no request"):
            said(write("a.jsonl", [record]))
    assert said(write("a.jsonl", [{"custom_id": "1", "method": "POST", "body": {"messages": chat("a")}}])) == ["a"]


def test_a_trace_is_what_its_outermost_run_took_and_gave(write):
    def inner(step, root):
        return langsmith(None, step, chat("Given these pages, answer."), chat(">A draft.")[0]) | {
            "trace_id": root,
            "parent_run_id": root,
        }

    root = langsmith("s", 0, [], None) | {"run_type": "chain", "error": None}
    state = {"messages": [{"type": "human", "content": "c"}, {"type": "ai", "content": "d"}]}
    runs = [
        inner(1, "r0"),
        root | {"inputs": {"question": "a"}, "outputs": {"answer": "b", "sources": []}},
        root
        | {
            "id": "r5",
            "trace_id": "r5",
            "start_time": iso(5),
            "inputs": {"messages": [["user", "c"]]},
            "outputs": state,
            "child_runs": [inner(6, "r5")],
        },
    ]
    (row,) = rows_of(write("a.jsonl", runs))
    assert (row["id"], row["messages"], row["started_at"]) == ("s", chat("a|>b|c|>d"), "2024-03-14T09:00:00+00:00")
    with pytest.raises(DialogueError, match="--user-column"):
        said(path := write("a.jsonl", [root | {"inputs": {"frage": "a", "k": 3}, "outputs": {"output": "b"}}]))
    assert said(path, user_column="frage") == ["a|>b"]


def test_langfuse_traces_from_a_table_and_from_the_api(write):
    trace = {"id": "t1", "timestamp": iso(0), "sessionId": "s", "release": "v2", "input": '"a"', "output": '"b"'}
    later = trace | {"id": "t2", "timestamp": iso(9), "input": '{"args": [], "kwargs": {"query": "c"}}', "output": ""}
    table = io.StringIO()
    csv.writer(table).writerows([trace.keys(), later.values(), trace.values()])
    assert said(write("a.csv", table.getvalue())) == ["a|>b|c|>"]
    generation = langfuse(None, 1, chat("a"), chat(">b")[0]) | {"traceId": "t1"}
    full = trace | {"output": None, "observations": [generation], "scores": [{"name": "rating", "value": 4}]}
    assert said(write("a.json", json.dumps({"data": [full], "meta": {"page": 1}}))) == ["a|>b"]
    assert said(write("a.json", json.dumps({"id": "s", "traces": [later, trace]}))) == ["a|>b|c|>"]


def test_spans_of_the_console_exporter_and_of_earlier_conventions(write):
    span = console_span("s", 0, chat("a"), chat(">b")[0])
    numbered = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "c", "gen_ai.completion.0.content": "d"}
    older = console_span("s", 1, [], None) | {"attributes": {"gen_ai.conversation.id": "s", **numbered}}
    assert said(write("a.json", json.dumps(span, indent=4) + "\n" + json.dumps(older, indent=4))) == ["a|>b|c|>d"]
    with pytest.raises(DialogueError, match="no dialogues in it; spans without messages"):
        said(write("a.jsonl", [span | {"attributes": {"gen_ai.operation.name": "chat"}}]))
    with pytest.raises(DialogueError, match="cut off"):
        said(write("a.jsonl", [span | {"attributes": {"gen_ai.input.messages": '[{"role": "us'}}]))


def test_the_chatgpt_export_as_it_is_downloaded(tmp_path):
    def message(role, *parts, kind="text", **others):
        return {"author": {"role": role}, "content": {"content_type": kind, "parts": list(parts)}, **others}

    messages = [
        None,
        message("user", kind="user_editable_context", metadata={"is_visually_hidden_from_conversation": True}),
        message("user", {"content_type": "image_asset_pointer"}, "a", kind="multimodal_text"),
        message("assistant", kind="thoughts"),
        message("assistant", "search('a')", recipient="web"),
        message("tool", "A page."),
        message("assistant", "b \ue200cite\ue202turn0search1\ue201", recipient="all"),
    ]
    mapping = {str(n): {"message": said, "parent": str(n - 1) if n else None} for n, said in enumerate(messages)}
    with zipfile.ZipFile(path := tmp_path / "export.zip", "w") as archive:
        conversation = {"id": "c", "title": "T", "create_time": START + 0.5, "mapping": mapping, "current_node": "6"}
        archive.writestr("conversations.json", json.dumps([conversation]))
        archive.writestr("user.json", '{"email": "a@example.com"}')
        archive.writestr("shared_conversations.json", "[]")
    (row,) = rows_of(path)
    assert (row["id"], row["messages"], row["started_at"][:19]) == ("c", chat("a|>b"), "2024-03-14T09:00:00")


@pytest.mark.parametrize("form", ["tracker", "broker", "store"])
def test_rasa(write, form):
    listen, nothing = {"event": "action", "name": "action_listen"}, dict.fromkeys(["buttons", "image", "custom"])
    events = [
        {"event": "user", "text": "/session_start"},
        {"event": "session_started"},
        *({"event": "user", "text": "a"}, {"event": "bot", "text": "b", "data": nothing}, listen),
        *({"event": "user", "text": "c"}, listen),
        *({"event": "user", "text": "d"}, {"event": "bot", "text": None, "data": {"image": "x.png"}}, listen),
        {"event": "session_started"},
        *({"event": "user", "text": "e"}, {"event": "action", "name": "action_save"}, listen),
    ]
    events = [event | {"timestamp": START + step} for step, event in enumerate(events)]
    records = {
        "tracker": [{"sender_id": "s", "slots": {}, "events": events}],
        "broker": [{"sender_id": "s", **event} for event in events],
        "store": [{"sender_id": "s", "type_name": event["event"], "data": json.dumps(event)} for event in events[::-1]],
    }[form]
    left_out = Counter()
    assert said(path := write("a.jsonl", records), left_out=left_out) == ["a|>b|c|>|d", "e"]
    assert [row["id"] for row in rows_of(path)] == ["s", "s/2"] and left_out["events that are no messages"] == 8
