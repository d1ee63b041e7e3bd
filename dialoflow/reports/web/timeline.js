// The score and the findings over time.
import { listLink } from "./address.js";
import { card, dropdown, html, oneTabStop, show, svg } from "./dom.js";
import { counted, dateFormat, figure, findingLabel, legend, percent, place, series } from "./format.js";
import { ANY_FINDING, hasFinding } from "./query.js";
import { conversations, extent, mean, metric, scoresOf, systems } from "./report.js";
import { roundSteps } from "./scale.js";

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const FIRST_MONDAY = 4 * DAY;
const [MOST_PERIODS, FEWEST_A_PERIOD, TIME_LABELS] = [45, 4, 4];

const evenly = (name, length, parts, origin = 0) => ({
  name,
  format: dateFormat(parts),
  number: (time) => Math.floor((time - origin) / length),
  start: (number) => origin + number * length,
});
const byMonths = (name, months, parts) => ({
  name,
  format: dateFormat(parts),
  number: (time) => Math.floor((12 * (new Date(time).getUTCFullYear() - 1970) + new Date(time).getUTCMonth()) / months),
  start: (number) => Date.UTC(1970, number * months),
});
const DAY_PARTS = { day: "numeric", month: "short" };
const CLOCK_PARTS = { ...DAY_PARTS, hour: "2-digit", minute: "2-digit" };
const PERIODS = [
  evenly("5 minutes", 5 * MINUTE, CLOCK_PARTS),
  evenly("hour", HOUR, CLOCK_PARTS),
  evenly("6 hours", 6 * HOUR, CLOCK_PARTS),
  evenly("day", DAY, DAY_PARTS),
  evenly("week", 7 * DAY, DAY_PARTS, FIRST_MONDAY),
  byMonths("month", 1, { month: "short", year: "numeric" }),
  byMonths("year", 12, { year: "numeric" }),
];

/** The shortest period that leaves few enough of them, and enough conversations in each, for a readable line. */
function periodFor(timed) {
  const [first, last] = extent(timed.map(({ time }) => time));
  const spanned = (period) => period.number(last) - period.number(first) + 1;
  const drawable = PERIODS.filter((period) => spanned(period) <= MOST_PERIODS);
  const filled = drawable.find((period) => spanned(period) > 2 && timed.length / spanned(period) >= FEWEST_A_PERIOD);
  return filled ?? drawable.findLast((period) => spanned(period) > 2) ?? drawable[0] ?? PERIODS.at(-1);
}

function lineChart(periods, period, shown, { valueOf, write, floor, filters }) {
  const numbers = [...periods.keys()].sort((first, second) => first - second);
  const slots = numbers.at(-1) - numbers[0] + 1;
  const membersOf = (number, system) => periods.get(number).filter((conversation) => conversation.system === system);
  const values = new Map(numbers.map((number) => [number, shown.map((system) => valueOf(membersOf(number, system)))]));
  const known = [...values.values()].flat().filter((value) => value !== null);
  if (!known.length) return html("p.nothing", "Nothing to draw.");
  const [least, most] = extent(known);
  const ticks = roundSteps(floor ?? least, most, 4);
  const [low, span] = [ticks[0], ticks.at(-1) - ticks[0]];
  const x = (number, offset = 0.5) => place((number - numbers[0] + offset) / slots);
  const y = (value) => place(0.94 - (0.88 * (value - low)) / span);
  const title = (number) => period.format.format(period.start(number));

  function line(system, at) {
    const points = numbers
      .filter((number) => values.get(number)[at] !== null)
      .map((number) => ({
        cx: x(number),
        cy: y(values.get(number)[at]),
        class: membersOf(number, system).length < FEWEST_A_PERIOD && "sparse",
      }));
    const segment = (from, to) =>
      svg("line", { x1: from.cx, y1: from.cy, x2: to.cx, y2: to.cy, class: from.class || to.class });
    return svg(
      `g.line.${series(system)}`,
      points.slice(1).map((point, before) => segment(points[before], point)),
      points.map((point) => svg("circle", { ...point, r: 3 })),
    );
  }
  function periodLink(number) {
    const figures = shown.flatMap((system, at) =>
      values.get(number)[at] === null ? [] : `${systems[system].name} ${write(values.get(number)[at])}`,
    );
    const time = `${period.start(number)}~${period.start(number + 1)}`;
    return svg(
      "a",
      { href: listLink({ ...filters, time }) },
      svg("title", `${title(number)}, ${counted(periods.get(number).length, "conversation")}: ${figures.join(", ")}`),
      svg("rect.hover", { x: x(number, 0), width: place(1 / slots), height: "100%" }),
    );
  }
  const stride = Math.ceil(slots / TIME_LABELS);
  const labelled = Array.from({ length: Math.ceil(slots / stride) }, (_, at) => numbers[0] + at * stride);
  return oneTabStop(
    html(
      ".timeline",
      svg(
        "svg",
        ticks.map((value) => [
          svg("line.grid", { x2: "100%", y1: y(value), y2: y(value) }),
          svg("text.tick", { x: -8, y: y(value) }, write(value).replace(".0%", "%")),
        ]),
        labelled.map((number) => svg("text.when", { x: x(number), y: "100%", dy: 16 }, title(number))),
        shown.map(line),
        numbers.map(periodLink),
      ),
    ),
  );
}

export function timelineCards(shown, firstFinding) {
  const ofShown = conversations.filter(({ system }) => shown.includes(system));
  const timed = ofShown.filter(({ time }) => time !== null);
  if (!timed.length) return null;
  const period = periodFor(timed);
  const periods = Map.groupBy(timed, ({ time }) => period.number(time));
  const untimed =
    timed.length < ofShown.length
      ? ` Leaves out ${counted(ofShown.length - timed.length, "conversation")} without a time.`
      : "";
  const scores = lineChart(periods, period, shown, { valueOf: (some) => mean(scoresOf(some)), write: figure });

  const findings = html("div");
  const drawFindings = (finding) =>
    show(
      findings,
      lineChart(periods, period, shown, {
        valueOf: (some) => mean(some.map((conversation) => Number(hasFinding(conversation, finding)))),
        write: percent,
        floor: 0,
        filters: { finding },
      }),
    );
  const found = [...new Set(timed.flatMap((conversation) => conversation.findings))];
  const choices = [[ANY_FINDING, "Any finding"], ...found.map((name) => [name, findingLabel(name)])];
  const first = found.includes(firstFinding) ? firstFinding : ANY_FINDING;
  drawFindings(first);
  return [
    card(
      `${metric.label} over time`,
      `The mean by ${period.name} (UTC). Faint: under ${FEWEST_A_PERIOD} conversations.${untimed}`,
      legend(shown),
      scores,
    ),
    found.length > 0 &&
      card(
        "Findings over time",
        `The share of conversations, by ${period.name}.`,
        dropdown("Finding over time", choices, first, drawFindings),
        findings,
      ),
  ];
}
