// How often each finding occurs in each system.
import { listLink } from "./address.js";
import { card, html } from "./dom.js";
import { count, counted, findingLabel, interval, legend, percent, place, series } from "./format.js";
import { conversations, extent, report, systems } from "./report.js";

const CHANGE_TAGS = { rose: ["bad", "↑ rose"], fell: ["good", "↓ fell"] };

export function findingsCard(shown, comparison) {
  if (!shown.every((system) => Object.keys(systems[system].findings).length)) return null;
  const members = Map.groupBy(conversations, ({ system }) => system);
  const rows = Object.keys(report.findings)
    .map((name) => {
      const compared = comparison?.findings[name];
      const rates = compared
        ? [compared.baseline, compared.candidate]
        : shown.map((system) => systems[system].findings[name]);
      return { name, rates, change: compared?.change, highest: Math.max(...rates.map(({ value }) => value)) };
    })
    .filter(({ highest }) => highest > 0);
  const [, longest] = extent(rows.flatMap(({ rates }) => rates.map(({ value }) => value)));
  const absent = Object.keys(report.findings).filter((name) => !rows.some((row) => row.name === name));
  const weight = ({ change, highest }) => Number(change === "rose") + highest;

  function bar(name, { value, low, high }, system) {
    const found = members.get(system).filter(({ findings }) => findings.includes(name)).length;
    const within = low === null ? "" : ` (${interval({ low, high }, percent)})`;
    return html(
      `a.${series(system)}`,
      {
        href: listLink({ finding: name, system: systems[system].name }),
        title: `${systems[system].name}: ${percent(value)} of replies${within}, in ${counted(found, "conversation")}`,
      },
      shown.length > 2 && html("bdi.note", systems[system].name),
      html("span.track", html("span.fill", { style: { width: place(value / longest) } })),
      html("span", percent(value)),
      html("span.note", `in ${count(found)}`),
    );
  }
  const row = ({ name, rates, change }) =>
    html(
      ".finding",
      html(
        "div",
        html("a", { href: listLink({ finding: name }), title: report.findings[name].why }, findingLabel(name)),
        " ",
        change in CHANGE_TAGS && html(`span.tag.${CHANGE_TAGS[change][0]}`, CHANGE_TAGS[change][1]),
      ),
      html(
        ".bars",
        rates.map((rate, at) => bar(name, rate, shown[at])),
      ),
    );
  return card(
    "Findings",
    "Share of replies, and in how many conversations.",
    shown.length === 2 && legend(shown),
    rows.length
      ? rows.sort((first, second) => weight(second) - weight(first)).map(row)
      : html("p.nothing", "No reply has a finding."),
    rows.length > 0 &&
      absent.length > 0 &&
      html("p.note.absent", `Not found: ${absent.map(findingLabel).join(", ").toLowerCase()}.`),
  );
}
