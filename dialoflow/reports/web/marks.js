// A reviewer's marks. They are tied to what was said, so they outlive a reload and a rewritten report.
import { byId, html } from "./dom.js";
import { conversations, systems, transcriptOf, withTranscripts } from "./report.js";

export const RATINGS = { good: 1, bad: 0 };
const WHOLE = "conversation";
const PREFIX = "dialoflow-marks:";
const marks = new Map(); // A conversation's storage key -> { turn index or WHOLE: rating }

const storageKey = (conversation) => `${PREFIX}${conversation.content}:${conversation.key}`;
export const marksOf = (conversation) =>
  (marks.size && conversation.has_text && marks.get(storageKey(conversation))) || {};

function withStorage(work) {
  try {
    work(localStorage);
  } catch {
    byId("unsaved").hidden = false;
  }
}

function marked() {
  return conversations.flatMap((conversation) =>
    Object.entries(marksOf(conversation)).map(([turn, rating]) => ({ conversation, turn, rating })),
  );
}

function announce() {
  const total = marked().length;
  byId("export").disabled = !total;
  byId("export").textContent = total ? `Export ${total} mark${total > 1 ? "s" : ""}` : "Export marks";
  for (const button of document.querySelectorAll("[data-rating]")) button.dispatchEvent(new Event("marks"));
  dispatchEvent(new Event("marks"));
}

function load() {
  marks.clear();
  withStorage((storage) => {
    for (const key of Object.keys(storage)) if (key.startsWith(PREFIX)) marks.set(key, JSON.parse(storage[key]));
  });
  announce();
}

/** Giving the same rating again takes the mark away. */
export function toggleMark(conversation, rating, turn = WHOLE) {
  if (!conversation.has_text) return;
  const key = storageKey(conversation);
  const { [turn]: before, ...others } = marksOf(conversation);
  const now = before === rating ? others : { ...others, [turn]: rating };
  marks.set(key, now);
  withStorage((storage) =>
    Object.keys(now).length ? storage.setItem(key, JSON.stringify(now)) : storage.removeItem(key),
  );
  announce();
}

export function markButtons(conversation, turn = WHOLE) {
  const subject = turn === WHOLE ? "conversation" : `turn ${turn + 1}`;
  return html(
    ".marks",
    Object.entries(RATINGS).map(([word, rating]) => {
      const pressed = () => String(marksOf(conversation)[turn] === rating);
      return html(
        `button.mark.${word}`,
        {
          type: "button",
          "aria-label": `Mark ${subject} ${word}`,
          "aria-pressed": pressed(),
          "data-rating": rating,
          onclick: () => toggleMark(conversation, rating, turn),
          onmarks: (event) => event.target.setAttribute("aria-pressed", pressed()),
        },
        word,
      );
    }),
  );
}

function ratedRecord({ conversation, turn, rating }) {
  const { messages, system } = transcriptOf(conversation);
  const end = turn === WHOLE ? messages.length : Number(turn) + 1;
  return {
    id: turn === WHOLE ? conversation.id : `${conversation.id}#turn-${end}`,
    system: system ?? systems[conversation.system].name,
    messages: messages.slice(0, end),
    rating,
  };
}

function download() {
  const records = marked().map((mark) => `${JSON.stringify(ratedRecord(mark))}\n`);
  const href = URL.createObjectURL(new Blob(records, { type: "application/x-ndjson" }));
  html("a", { href, download: "marks.jsonl" }).click();
}

export function startMarks() {
  byId("export").addEventListener("click", () => withTranscripts(download));
  addEventListener("storage", load); // Another tab has marked something.
  load();
}
