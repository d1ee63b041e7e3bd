"""Join the calls of one session, each of which may repeat all, some or none of what was said before it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dialoflow.data.content import is_blank, without_reasoning
from dialoflow.data.conversations.messages import Message
from dialoflow.data.conversations.roles import SILENT_NAMES, side_of
from dialoflow.data.conversations.trees import path_to
from dialoflow.data.options import ReadOptions, Record, plain_name


@dataclass(slots=True)
class Call:
    """A request and its reply: a call to a model, a trace, or a row that holds an exchange."""

    request: list[Message] | None  # None for a span that holds no messages.
    reply: list[Message] = field(default_factory=list)  # Empty if the log has no place for one.
    row: Record = field(default_factory=dict)  # Its other columns, with its time.
    id: str | None = None
    session: str | None = None
    trace: str | None = None
    span: str | None = None
    parent_span: str | None = None
    response: str | None = None  # The id by which a later call names this one as `previous`.
    previous: str | None = None
    has_failed: bool = False
    problem: str | None = None  # Why it has no request, if it should have one.

    @property
    def is_unanswered(self) -> bool:
        return all(is_blank(message.text) and not message.extra and side_of(message.speaker) for message in self.reply)


class Mark(NamedTuple):
    """A message with text. `digest` stands for it and all before it, and `pair` for it and the one before it."""

    place: int
    is_bot: bool
    digest: int
    pair: int
    text: str


def marks_of(messages: Sequence[Message], bot_role: str | None, digest: int = 0) -> list[Mark]:
    marks: list[Mark] = []
    for index, (speaker, text, _) in enumerate(messages):
        is_bot = side_of(speaker, bot_role) == "assistant"
        if is_bot or plain_name(speaker) not in SILENT_NAMES:
            text = (without_reasoning(text, Counter()) if is_bot and "<" in text else text).strip()
            if text:
                digest = hash((digest, is_bot, text))
                marks.append(Mark(index, is_bot, digest, hash((marks[-1].text if marks else None, text)), text))
    return marks


def outermost(calls: list[Call], options: ReadOptions) -> list[Call]:
    """What the user saw is in a trace's outermost span that has messages. The spans within it are the app's work."""
    spans = {(call.trace, call.span): call for call in calls if call.span}
    answering = Counter(call.trace for call in calls if call.request and not call.is_unanswered)
    # An app may record its input on the outer span, and leave the output to the span of the model.
    parents = {(call.trace, call.parent_span) for call in calls if call.parent_span}

    def speaks(call: Call) -> bool:
        defers = call.is_unanswered and not call.has_failed and (call.trace, call.span) in parents
        return bool(call.request) and not (defers and answering[call.trace])

    is_within: dict[int, bool] = {}
    for call in calls:
        chain, above = [], call
        while id(above) not in is_within:
            is_within[id(above)] = False
            chain.append(above)
            above = spans.get((above.trace, above.parent_span or ""), above)
        for inner in reversed(chain):
            is_within[id(inner)] = inner is not above and (is_within[id(above)] or speaks(above))
            above = inner
    kept = [call for call in calls if speaks(call) and not is_within[id(call)]]
    traces = {call.trace for call in kept if call.trace}
    if problem := next((call.problem for call in calls if call.problem and call.trace not in traces), None):
        raise ValueError(problem)
    options.left_out["spans without messages, or within another"] += len(calls) - len(kept)
    return kept


class _Step(NamedTuple):
    call: Call
    marks: list[Mark]  # Of its request.
    parent: int | None
    start: int  # Where the new part of its request begins.

    @property
    def messages(self) -> list[Message]:
        return [*(self.call.request or ())[self.start :], *self.call.reply]

    @property
    def asked(self) -> str:
        return next((mark.text for mark in reversed(self.marks) if not mark.is_bot), "")


def _linked(calls: list[Call], bot_role: str | None) -> list[_Step]:
    """Each call under the call whose messages it repeats, or whose response it names."""
    by_response = {call.response: index for index, call in enumerate(calls) if call.response}
    ended: dict[int, int] = {}
    steps = []
    for index, call in enumerate(calls):
        request = call.request or []
        whole = marks_of([*request, *call.reply], bot_role)
        marks = [mark for mark in whole if mark.place < len(request)]
        parent, start = by_response.get(call.previous or ""), 0
        for mark in reversed(marks if parent is None else ()):
            if mark.place < len(request) - 1 and (parent := ended.get(mark.digest, ended.get(mark.pair))) is not None:
                start = mark.place + 1
                break
        steps.append(_Step(call, marks, parent, start))
        for mark in whole[-1:]:
            ended[mark.digest] = ended[mark.pair] = index
    return steps


def _adopted(steps: list[_Step]) -> list[_Step]:
    """A call that repeats nothing follows the call before it, unless the session's calls do repeat their history."""
    repeats = any(
        step.parent is not None and any(not mark.is_bot and mark.place >= step.start for mark in step.marks)
        for step in steps
    )
    for index, step in enumerate(steps[1:], 1):
        before = steps[index - 1]
        replies = [mark.place for mark in step.marks if mark.is_bot and mark.place < step.marks[-1].place]
        has_history = bool(replies) and not step.marks[0].is_bot
        is_same_turn = step.call.trace and step.call.trace == before.call.trace and step.asked == before.asked
        if step.parent is not None:
            continue
        if is_same_turn or (has_history and step.marks[-1:] == before.marks[-1:]):
            start = replies[-1] + 1 if replies and before.parent is not None else 0
            steps[index] = step._replace(parent=before.parent, start=start)
        elif has_history or len(replies) > 1 or not repeats:
            steps[index] = step._replace(parent=index - 1, start=replies[-1] + 1 if replies else 0)
    return steps


def threads(calls: list[Call], is_in_order: bool, options: ReadOptions) -> Iterator[tuple[list[Call], list[Message]]]:
    """The calls and the messages of each conversation. Of calls from one point, the one that went on last counts."""
    if len(calls) == 1:
        yield calls, [*(calls[0].request or ()), *calls[0].reply]
        return
    if not is_in_order:  # A history only grows.
        lengths = {id(call): len(marks_of(call.request or (), options.bot_role)) for call in calls}
        if len(set(lengths.values())) > len(calls) / 2:
            calls = sorted(calls, key=lambda call: lengths[id(call)])
    steps = _adopted(_linked(calls, options.bot_role))
    parents = {index: step.parent for index, step in enumerate(steps)}
    children: dict[int | None, list[int]] = {}
    for index, parent in parents.items():
        children.setdefault(parent, []).append(index)
    last_leaves: dict[str, int] = {}
    for root in children.get(None) or path_to(0, parents):
        family = [root]
        for member in family:
            family += children.get(member, ())
        leaf = max(member for member in family if member not in children)
        last_leaves[steps[root].asked] = max(leaf, last_leaves.get(steps[root].asked, leaf))
    used = 0
    for leaf in last_leaves.values():
        path = []
        for index in path_to(leaf, parents):
            step = steps[index]
            # An app drops a failed exchange from the history, but the user went through it.
            siblings = [steps[other] for other in children[step.parent] if other < index and step.parent is not None]
            asked = {mark.text for mark in step.marks if mark.place >= step.start}
            path += [
                other
                for other in siblings
                if other.call.reply and other.call.is_unanswered and other.asked not in asked
            ]
            path.append(step)
        used += len(path)
        yield [step.call for step in path], [message for step in path for message in step.messages]
    options.left_out["calls that were tried again, regenerated or edited"] += len(steps) - used
