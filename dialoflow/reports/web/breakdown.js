// The score by the values of one column.
import { COLUMN, listLink } from "./address.js";
import { card, html } from "./dom.js";
import { count, counted, figure, interval, series, signed, systemName } from "./format.js";
import { intervalScale } from "./intervals.js";
import { metric, systems } from "./report.js";

export function breakdownCard({ column, groups, other_groups }, shown, isPair) {
  const estimatesOf = (group) => shown.map((system) => group.scores[system]);
  const listed = groups.filter((group) => estimatesOf(group).some(Boolean));
  const draw = intervalScale(listed.flatMap(estimatesOf).filter(Boolean));
  const changeOf = (group) => {
    const [old, now] = estimatesOf(group).map((estimate) => estimate?.value ?? null);
    return old === null || now === null ? null : now - old;
  };
  if (isPair) listed.sort((first, second) => metric.sign * (changeOf(first) - changeOf(second)));

  function row(group) {
    const filters = group.value === null ? { without: column } : { [COLUMN + column]: group.value };
    const estimates = estimatesOf(group);
    return html(
      "tr",
      html(
        "th",
        { scope: "row" },
        html("a", { href: listLink(filters) }, group.value === null ? html("i", "none") : html("bdi", group.value)),
      ),
      html(
        "td.plot",
        estimates.map((estimate, at) => estimate && draw(estimate, series(shown[at]))),
      ),
      estimates.map((estimate, at) =>
        html(
          "td",
          !estimate
            ? "–"
            : html(
                "a",
                {
                  href: listLink({ ...filters, system: systems[shown[at]].name }),
                  title: `${counted(estimate.dialogues, "conversation")}; 95% interval: ${interval(estimate) || "too few"}`,
                },
                figure(estimate.value),
                html("span.note", ` (${count(estimate.dialogues)})`),
              ),
        ),
      ),
      isPair && html("td", html("b", signed(changeOf(group)))),
    );
  }
  const others = other_groups ? ` Leaves out ${counted(other_groups, "rarer value")}.` : "";
  const section = card(
    `By ${column}`,
    `${metric.label} with its 95% interval, and the number of conversations.${others}`,
    null,
    html(
      ".scroller",
      html(
        "table",
        html(
          "thead",
          html(
            "tr",
            html("th", column),
            html("th.plot"),
            shown.map((system) => html("th", systemName(system))),
            isPair && html("th", "Change"),
          ),
        ),
        html("tbody", listed.map(row)),
      ),
    ),
  );
  section.classList.toggle("wide", shown.length > 3);
  return section;
}
