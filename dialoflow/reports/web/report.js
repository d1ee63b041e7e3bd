// What the page knows. Its shape is `Figures` in figures.py and `Transcript` in conversations.py.
import { byId } from "./dom.js";

export const report = JSON.parse(byId("figures").textContent);
export const { conversations, systems, metric } = report;
conversations.forEach((conversation, number) => (conversation.number = number));

/** The transcripts end the file, so the answer shows while the browser is still reading them. */
export function withTranscripts(work) {
  if (document.readyState === "loading") addEventListener("DOMContentLoaded", work, { once: true });
  else work();
}

let lines;
const parsed = [];

/** A transcript is parsed when it is first read, so that a large report opens at once. */
export function transcriptOf(conversation) {
  lines ??= byId("transcripts").textContent.split("\n");
  return (parsed[conversation.number] ??= JSON.parse(lines[conversation.number]));
}

/** The value of each column that the conversation has, as [column, value]. */
export const columnsOf = (conversation) =>
  Object.entries(conversation.columns).map(([at, value]) => [
    report.columns[at].name,
    report.columns[at].values[value],
  ]);

export const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value, 0) / values.length : null);
export const scoresOf = (some) => some.map((conversation) => conversation.score).filter((score) => score !== null);
export const extent = (values) => [
  values.reduce((least, value) => Math.min(least, value), Infinity),
  values.reduce((most, value) => Math.max(most, value), -Infinity),
];
