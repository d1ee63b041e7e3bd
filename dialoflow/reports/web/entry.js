// A conversation as one entry of a list.
import { linkTo } from "./address.js";
import { html } from "./dom.js";
import { figure, findingTag, systemName } from "./format.js";
import { RATINGS, marksOf } from "./marks.js";
import { turnOfInterest } from "./query.js";
import { systems, transcriptOf } from "./report.js";

const PREVIEW_LENGTH = 160;

function preview(conversation, settings) {
  const { messages, reason } = transcriptOf(conversation);
  const turn = turnOfInterest(conversation, settings) ?? 0;
  const start = messages[turn]?.role === "user" ? turn : Math.max(0, turn - 1);
  const shown = messages.slice(start, start + 2);
  if (!shown.length) return reason && html("p", reason);
  return shown.map(({ role, content }) =>
    html(`p.${role}`, { dir: "auto" }, content.slice(0, PREVIEW_LENGTH) || html("i", "No text")),
  );
}

export function markTags(conversation) {
  const ratings = Object.values(marksOf(conversation));
  return Object.keys(RATINGS)
    .filter((word) => ratings.includes(RATINGS[word]))
    .map((word) => html(`span.tag.solid.${word}`, `Marked ${word}`));
}

export function listEntry(conversation, settings) {
  return html(
    "a.entry",
    { href: linkTo({ view: "conversations", open: conversation.key }, settings) },
    html(
      ".title",
      html("bdi.id", conversation.id),
      systems.length > 1 && systemName(conversation.system),
      html("b", figure(conversation.score)),
    ),
    preview(conversation, settings),
    html(".tags", conversation.findings.map(findingTag), html("span.marked", markTags(conversation))),
  );
}
