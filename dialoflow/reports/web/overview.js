// The first page: the answer, then the figures behind it. Each figure links to its conversations.
import { listLink } from "./address.js";
import { answer, steepestRise, systemPicker } from "./answer.js";
import { breakdownCard } from "./breakdown.js";
import { byId, card, html, show } from "./dom.js";
import { listEntry } from "./entry.js";
import { findingsCard } from "./findings.js";
import { NO_TEXT, counted } from "./format.js";
import { histogramCard } from "./histogram.js";
import { selected } from "./query.js";
import { conversations, report, systems, withTranscripts } from "./report.js";
import { timelineCards } from "./timeline.js";

const WORST_SHOWN = 3;
const MOST_SYSTEMS = 16; // A folder of transcripts has as many systems as files.
const ABOUT =
  "Scores come from a model that reads how each reply fits its conversation. They are meant for comparing " +
  "systems over many conversations, and know nothing of truth or safety. Check them against some marks of your own.";

function worstCard(pair) {
  const filters = pair ? { system: systems[pair.candidate].name } : {};
  const settings = new URLSearchParams(filters);
  const worst = selected(settings).slice(0, WORST_SHOWN);
  const entries = html(".entries");
  withTranscripts(() => entries.append(...worst.map((conversation) => listEntry(conversation, settings))));
  return card(
    "Worst conversations",
    "Places to look, not verdicts: one score is noisy.",
    html("a", { href: listLink(filters) }, "See all"),
    entries,
  );
}

function bestAndWorst() {
  return report.ranking.filter((_, rank) => rank < MOST_SYSTEMS / 2 || rank >= systems.length - MOST_SYSTEMS / 2);
}

function notices(pair) {
  const unscored = conversations.filter(({ score }) => score === null).length;
  return [
    !pair &&
      systems.length > MOST_SYSTEMS &&
      html(
        "p.notice",
        `The figures show the ${MOST_SYSTEMS / 2} best and the ${MOST_SYSTEMS / 2} worst of ${counted(systems.length, "system")}.`,
      ),
    unscored > 0 &&
      html(
        "p.notice",
        html("a", { href: listLink({ unscored: 1 }) }, counted(unscored, "conversation")),
        " could not be scored.",
        report.commonest_reason && ` The commonest reason: ${report.commonest_reason}`,
      ),
    conversations.some(({ has_text }) => !has_text) && html("p.notice", NO_TEXT),
  ];
}

export function showOverview(settings) {
  const [baseline, candidate] = ["baseline", "candidate"].map(
    (side, at) => settings.get(side) ?? (systems.length === 2 ? systems[at].name : ""),
  );
  const asked = report.pairs.find(
    (known) => systems[known.baseline].name === baseline && systems[known.candidate].name === candidate,
  );
  const pair = asked?.comparison ? asked : null;
  const shown = pair ? [pair.baseline, pair.candidate] : bestAndWorst();
  const canPick = !report.is_comparison && systems.length > 1;
  const focused = document.activeElement.closest(".picker select")?.ariaLabel;
  const refusal =
    asked?.refusal ?? "With so many systems, the baseline must be the best one. For this pair, run dialoflow compare.";

  show(
    byId("overview"),
    canPick && systemPicker(baseline, candidate),
    baseline && candidate && baseline !== candidate && !pair && html("p.notice", refusal),
    report.warnings.map((warning) => html("p.notice", warning)),
    answer(pair, shown),
    notices(pair),
    html(
      ".cards",
      findingsCard(shown, pair?.comparison),
      report.breakdowns.map((breakdown) => breakdownCard(breakdown, shown, Boolean(pair))),
      timelineCards(shown, steepestRise(pair)),
      histogramCard(shown),
      conversations.length > 0 && worstCard(pair),
    ),
    html(
      "footer.note",
      html("p", ABOUT),
      report.notes.map((note) => html("p", note)),
      html("p", "Signature: ", html("code", report.signature)),
    ),
  );
  if (focused) document.querySelector(`.picker [aria-label=${focused}]`)?.focus();
}
