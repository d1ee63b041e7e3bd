// The search box, the filters and the order of the list.
import { COLUMN, address, adjust, go, linkTo, listLink } from "./address.js";
import { dropdown, html, show } from "./dom.js";
import { figure, findingLabel, moment } from "./format.js";
import { ANY_FINDING, NO_FINDING, ORDERS } from "./query.js";
import { conversations, metric, report, systems } from "./report.js";

const LISTED_VALUES = 200;
const COLUMNS_UP_FRONT = 2;
const TYPING_PAUSE_MS = 120;

function choicesOfColumn({ name, values }) {
  const listed = values.slice(0, LISTED_VALUES).sort(new Intl.Collator("en", { numeric: true }).compare);
  return [COLUMN + name, name, [["", `Any ${name}`], ...listed.map((value) => [value, value])]];
}

/** [setting, label, choices] of each filter that always shows. */
function standingFilters() {
  const found = [...new Set(conversations.flatMap((conversation) => conversation.findings))];
  const findings = [
    [ANY_FINDING, "Some finding"],
    [NO_FINDING, "No finding"],
    ...found.map((name) => [name, findingLabel(name)]),
  ];
  return [
    systems.length > 1 && ["system", "System", [["", "All systems"], ...systems.map(({ name }) => [name, name])]],
    found.length > 0 && ["finding", "Finding", [["", "Findings: all"], ...findings]],
    ...report.columns
      .slice(0, COLUMNS_UP_FRONT)
      .filter(({ values }) => values.length <= LISTED_VALUES)
      .map(choicesOfColumn),
    [
      "mark",
      "Mark",
      [
        ["", "Marks: all"],
        ["good", "Marked good"],
        ["bad", "Marked bad"],
        ["none", "Not marked"],
      ],
    ],
  ].filter(Boolean);
}

/** Any column can be filtered by: choosing one brings a box for its value, which suggests the commonest. */
function otherColumns(columns) {
  const slot = html("span");
  const picker = dropdown(
    "Filter by a column",
    [["", "More columns"], ...columns.map(({ name }, at) => [at, name])],
    "",
    (at) => {
      if (at === "") return show(slot);
      const { name, values } = columns[at];
      const onchange = (event) => go({ [COLUMN + name]: event.target.value, open: null });
      show(
        slot,
        html("input", { "aria-label": `Value of ${name}`, placeholder: `Value of ${name}`, list: "values", onchange }),
        html(
          "datalist",
          { id: "values" },
          values.slice(0, LISTED_VALUES).map((value) => html("option", { value })),
        ),
      );
    },
  );
  return columns.length > 0 && [picker, slot];
}

function chipText(name, value) {
  const [low, high] = value.split("~").map(Number);
  if (name.startsWith(COLUMN)) return `${name.slice(COLUMN.length)}: ${value}`;
  if (name === "score") return `${metric.label} ${figure(low)} to ${figure(high ?? null)}`;
  if (name === "time") return low <= high ? `${moment.formatRange(low, high)} UTC` : value;
  if (name === "unscored") return "Without a score";
  if (name === "without") return `No ${value}`;
  if (name === "finding") return findingLabel(value);
  if (name === "system") return value;
}

/** The bar, and the function that makes it show the settings of the address. */
export function filterBar() {
  let pause;
  const search = html("input.search", {
    id: "search",
    type: "search",
    placeholder: "Search conversations",
    "aria-label": "Search",
    oninput() {
      clearTimeout(pause);
      pause = setTimeout(() => address().has("view") && adjust({ search: search.value, open: null }), TYPING_PAUSE_MS);
    },
  });
  const orders = [...ORDERS].map(([name, [label]]) => [name === "worst" ? "" : name, label]);
  const selects = new Map(
    [...standingFilters(), ["sort", "Sort", orders]].map(([name, label, choices]) => [
      name,
      dropdown(label, choices, "", (value) => go({ [name]: value, open: null })),
    ]),
  );
  const chips = html(".chips");

  function update(settings) {
    if (document.activeElement !== search) search.value = settings.get("search") ?? "";
    for (const [name, select] of selects) {
      select.value = settings.get(name) ?? "";
      if (select.selectedIndex < 0) select.value = "";
      select.classList.toggle("set", select.value !== "");
    }
    const unlisted = [...settings].filter(
      ([name, value]) => selects.get(name)?.value !== value && chipText(name, value),
    );
    const isFiltered = [...settings.keys()].some((name) => !["view", "open", "sort"].includes(name));
    show(
      chips,
      unlisted.map(([name, value]) =>
        html(
          "a.chip.removable",
          { href: linkTo({ [name]: null, open: null }), title: "Remove this filter" },
          chipText(name, value),
        ),
      ),
      isFiltered && html("a", { href: listLink({}) }, "Clear filters"),
    );
  }
  const others = otherColumns(report.columns.filter(({ name }) => !selects.has(COLUMN + name)));
  return [html(".filters", { role: "search" }, search, [...selects.values()], others, chips), update];
}
