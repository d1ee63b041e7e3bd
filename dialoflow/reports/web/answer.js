// The top of the overview: the verdict, and each system's score with its interval.
import { go, listLink } from "./address.js";
import { dropdown, html } from "./dom.js";
import { count, counted, figure, findingLabel, interval, series, signed, systemName } from "./format.js";
import { intervalScale } from "./intervals.js";
import { metric, report, systems } from "./report.js";

const TONES = { better: "good", worse: "bad" };

function scoreTable(rows, pair) {
  const draw = intervalScale(rows.map(({ score }) => score));
  const cells = (estimate, write) =>
    html("span.figures", html("b", write(estimate.value)), html("span.note", interval(estimate, write)));
  function differenceRow({ difference, confidence, paired }) {
    const href = listLink({ system: systems[pair.candidate].name, sort: paired ? "drop" : null });
    const isClear = difference.low > 0 || difference.high < 0;
    const tone = !isClear ? "neutral" : metric.sign * difference.value > 0 ? "good" : "bad";
    return html(
      `a.row.difference.${tone}`,
      { href },
      html(
        "span",
        paired ? "Paired difference" : "Difference",
        html("span.note", `${+(100 * confidence).toFixed(1)}% interval`),
      ),
      intervalScale([difference], { withZero: true })(difference, "toned"),
      cells(difference, signed),
    );
  }
  const used = ({ dialogues, unused }) =>
    unused
      ? `${count(dialogues)} of ${counted(dialogues + unused, "conversation")}`
      : counted(dialogues, "conversation");
  return html(
    ".scores",
    html(
      "p.note",
      html("b", metric.label),
      ` · ${metric.sign > 0 ? "higher" : "lower"} is better · means with 95% intervals`,
    ),
    rows.map(({ system, score }) =>
      html(
        "a.row",
        { href: listLink({ system: systems[system].name }) },
        html("span", systemName(system), html("span.note", used(score))),
        draw(score, series(system)),
        cells(score, figure),
      ),
    ),
    pair && differenceRow(pair.comparison),
  );
}

/** The choice of two systems, where the report has several. */
export function systemPicker(baseline, candidate) {
  const choices = [["", "Choose"], ...systems.map(({ name }) => [name, name])];
  const pick = (changes) => go({ baseline, candidate, ...changes });
  return html(
    ".picker",
    html("span", "Compare"),
    dropdown("Candidate", choices, candidate, (name) => pick({ candidate: name })),
    html("span", "with"),
    dropdown("Baseline", choices, baseline, (name) => pick({ baseline: name })),
    systems.length > 2 && (baseline || candidate) && html("a", { href: "#" }, "All systems"),
  );
}

export function steepestRise(pair) {
  const rises = Object.entries(pair?.comparison.findings ?? {}).filter(([, { change }]) => change === "rose");
  return rises.sort(([, first], [, second]) => second.difference.value - first.difference.value)[0]?.[0];
}

function nextStep(pair) {
  const finding = steepestRise(pair);
  const text = finding ? `Read the conversations with “${findingLabel(finding)}”` : "Read the worst conversations";
  return html(
    "a.button.primary",
    { href: listLink({ system: pair && systems[pair.candidate].name, finding }) },
    `${text} →`,
  );
}

export function answer(pair, shown) {
  const rows = pair
    ? ["baseline", "candidate"].map((side) => ({ system: pair[side], score: pair.comparison[side] }))
    : shown.map((system) => ({ system, score: systems[system].score }));
  const { headline, reasons } = pair ?? report;
  const verdict = pair?.comparison.verdict;
  return html(
    "section.card.answer",
    { class: verdict && (TONES[verdict] ?? "unclear"), "aria-label": "Answer" },
    html(
      ".verdict",
      html("span.tag.solid", verdict ? `Verdict: ${verdict}` : "Summary"),
      html("h1", headline),
      html(
        "ul",
        reasons.map((reason) => html("li", reason)),
      ),
      nextStep(pair),
    ),
    scoreTable(rows, pair),
  );
}
