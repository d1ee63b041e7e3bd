// One conversation, as a chat with its findings, its marks and its path.
import { COLUMN, listLink } from "./address.js";
import { html } from "./dom.js";
import { NO_TEXT, counted, figure, findingTag, moment, systemName } from "./format.js";
import { markButtons } from "./marks.js";
import { moveOf, movePicture, pathFigure, similarityNote } from "./path.js";
import { searchTerms } from "./query.js";
import { columnsOf, metric, report, transcriptOf } from "./report.js";

const TURNS_IN_VIEW = 5;

function highlighted(text, terms) {
  if (!terms.length) return text;
  const pattern = new RegExp(`(${terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "iu");
  return text.split(pattern).map((part, at) => (at % 2 ? html("mark", part) : part));
}

const reasons = (findings) => findings.map((name) => html("p", findingTag(name), " ", report.findings[name]?.why));

function turnView(conversation, transcript, turn, reply, terms) {
  const { role, content } = transcript.messages[turn];
  const findings = reply?.findings ?? [];
  const similarity = transcript.similarities[turn];
  const move = moveOf(transcript.path, turn);
  const expected = turn === transcript.focus ? transcript.expected_words : [];
  return html(
    `.turn.${role}`,
    { class: findings.length > 0 && "flagged", "data-turn": turn },
    html(".bubble", { dir: "auto" }, content ? highlighted(content, terms) : html("i.note", "No text")),
    findings.length > 0 && html(".why", reasons(findings), move && content && movePicture(move)),
    expected.length > 0 && html("p.note", `Words the model expected: ${expected.join(", ")}`),
    html(
      ".about",
      html("span", `${turn + 1} · ${role === "user" ? "User" : "Bot"}`),
      typeof reply?.quality === "number" && html("span", `Quality ${reply.quality.toFixed(2)}`),
      reply && similarity !== undefined && similarityNote(similarity),
      role === "assistant" && markButtons(conversation, turn),
    ),
  );
}

function chatHeading(conversation, { reason }, jump) {
  const facts = [
    counted(conversation.turns, "turn"),
    conversation.time !== null && `${moment.format(conversation.time)} UTC`,
  ];
  return html(
    "header",
    html(
      ".title",
      html(
        "div",
        html("h2", { tabindex: -1 }, html("bdi", conversation.id)),
        html(
          "p.note",
          systemName(conversation.system),
          facts.filter(Boolean).map((fact) => ` · ${fact}`),
        ),
      ),
      html(".score", html("b", figure(conversation.score)), html("span.note", metric.label)),
    ),
    html(
      ".chips",
      columnsOf(conversation).map(([name, value]) =>
        html(
          "a.chip",
          { href: listLink({ [COLUMN + name]: value }), title: value },
          html("span.note", `${name} `),
          html("bdi", value),
        ),
      ),
      html("a.chip", { href: listLink({ open: conversation.key }), "aria-label": "Link to this conversation" }, "Link"),
      jump,
      conversation.has_text && markButtons(conversation),
    ),
    reason && conversation.score === null && html("p.notice", `Not scored: ${reason}`),
  );
}

function withoutText({ replies }) {
  return [
    html("p.notice", NO_TEXT),
    replies
      .filter(({ findings }) => findings.length)
      .map(({ index, findings }) => html(".why", html("b", `Turn ${index + 1}`), reasons(findings))),
  ];
}

/** `first` is the turn to start at, so that a pair shows the same one. */
export function chatView(conversation, settings, first) {
  const terms = searchTerms(settings.get("search"));
  const transcript = transcriptOf(conversation);
  const replies = new Map(transcript.replies.map((reply) => [reply.index, reply]));
  const flagged = new Set(transcript.replies.filter(({ findings }) => findings.length).map(({ index }) => index));
  const turns = transcript.messages.map((_, turn) =>
    turnView(conversation, transcript, turn, replies.get(turn), terms),
  );
  const [picture, draw] = transcript.path ? pathFigure(transcript, flagged, (turn) => choose(turn, true)) : [];

  let chosen;
  function choose(turn, scroll) {
    if (scroll) turns[turn].scrollIntoView({ block: "center" });
    if (turn === chosen) return;
    turns[chosen]?.classList.remove("chosen");
    turns[(chosen = turn)].classList.add("chosen");
    draw?.(turn);
  }
  turns.forEach((view, turn) =>
    ["click", "focusin"].forEach((type) => view.addEventListener(type, () => choose(turn))),
  );
  if (turns.length) choose(Math.min(first, turns.length - 1));
  const jump =
    first >= TURNS_IN_VIEW &&
    turns[first] &&
    html("button.chip", { type: "button", onclick: () => choose(first, true) }, `Go to turn ${first + 1} ↓`);
  return html(
    "article.chat",
    { "aria-label": conversation.key },
    chatHeading(conversation, transcript, jump),
    picture,
    html(".turns", conversation.has_text ? turns : withoutText(transcript)),
  );
}
