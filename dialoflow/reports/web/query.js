// From the settings in the address to the conversations that they select, in order.
import { COLUMN } from "./address.js";
import { RATINGS, marksOf } from "./marks.js";
import { columnsOf, conversations, metric, report, systems, transcriptOf } from "./report.js";

export const ANY_FINDING = "any";
export const NO_FINDING = "none";

const searchable = [];
const folded = (text) => text.normalize("NFKC").toLowerCase();

function searchText(conversation) {
  return (searchable[conversation.number] ??= folded(
    [
      conversation.id,
      ...columnsOf(conversation).map(([, value]) => value),
      ...transcriptOf(conversation).messages.map((message) => message.content),
    ].join("\n"),
  ));
}

/** The words of a search, and its "quoted phrases". A conversation must hold them all. */
export const searchTerms = (search) =>
  [...folded(search ?? "").matchAll(/"([^"]+)"|[^\s"]+/g)].map(([word, phrase]) => phrase ?? word);

/** The turn that made a conversation match the settings, or else its weakest reply. */
export function turnOfInterest(conversation, settings) {
  const { messages, replies, focus } = transcriptOf(conversation);
  const [term] = searchTerms(settings.get("search"));
  const hit = term ? messages.findIndex(({ content }) => folded(content).includes(term)) : -1;
  return hit >= 0 ? hit : (replies.find(({ findings }) => findings.includes(settings.get("finding")))?.index ?? focus);
}

export function hasFinding({ findings }, name) {
  return name === ANY_FINDING ? findings.length > 0 : name === NO_FINDING ? !findings.length : findings.includes(name);
}

function within(field, range) {
  const [low, high] = range.split("~").map(Number);
  return (conversation) => conversation[field] !== null && conversation[field] >= low && conversation[field] < high;
}

function testFor(name, value) {
  if (name.startsWith(COLUMN)) {
    const column = report.columns.findIndex((known) => COLUMN + known.name === name);
    const wanted = report.columns[column]?.values.indexOf(value) ?? -1;
    return (conversation) => conversation.columns[column] === wanted;
  }
  switch (name) {
    case "system":
      return (conversation) => systems[conversation.system].name === value;
    case "finding":
      return (conversation) => hasFinding(conversation, value);
    case "score":
    case "time":
      return within(name, value);
    case "unscored":
      return (conversation) => conversation.score === null;
    case "without":
      return (conversation) => !columnsOf(conversation).some(([column]) => column === value);
    case "mark":
      return (conversation) => {
        const ratings = Object.values(marksOf(conversation));
        return value === "none" ? !ratings.length : ratings.includes(RATINGS[value]);
      };
    case "search": {
      const terms = searchTerms(value);
      return (conversation) => terms.every((term) => searchText(conversation).includes(term));
    }
  }
}

const goodness = (conversation) => (conversation.score === null ? null : metric.sign * conversation.score);
const negated = (value) => (value === null ? null : -value);

function gainOverPartner(conversation) {
  const sides = [conversation, conversations[conversation.partner]].map((side) => (side ? goodness(side) : null));
  return sides.includes(null) ? null : sides[0] - sides[1];
}

function columnOrders({ name, values }, column) {
  const numbers = values.map(Number);
  if (!numbers.every(Number.isFinite)) return [];
  const numberOf = (conversation) => numbers[conversation.columns[column]] ?? null;
  return [
    [`highest:${name}`, [`Highest ${name}`, (conversation) => negated(numberOf(conversation))]],
    [`lowest:${name}`, [`Lowest ${name}`, numberOf]],
  ];
}

const anyHas = (field) => conversations.some((conversation) => conversation[field] !== null);

/** Each order's name and sort key. The least key comes first, and a null key last. */
export const ORDERS = new Map(
  [
    ["worst", ["Worst first", goodness]],
    ["best", ["Best first", (conversation) => negated(goodness(conversation))]],
    anyHas("partner") && ["drop", ["Furthest below its pair", gainOverPartner]],
    ["findings", ["Most findings", (conversation) => -conversation.findings.length]],
    ["longest", ["Longest first", (conversation) => -conversation.turns]],
    anyHas("time") && ["newest", ["Newest first", (conversation) => negated(conversation.time)]],
    anyHas("time") && ["oldest", ["Oldest first", (conversation) => conversation.time]],
    ["log", ["As in the log", (conversation) => conversation.number]],
    ...report.columns.flatMap(columnOrders),
  ].filter(Boolean),
);

export function selected(settings) {
  const tests = [...settings].map(([name, value]) => testFor(name, value)).filter(Boolean);
  const [, sortKey] = ORDERS.get(settings.get("sort")) ?? ORDERS.get("worst");
  return conversations
    .filter((conversation) => tests.every((test) => test(conversation)))
    .map((conversation) => [sortKey(conversation) ?? Number.MAX_VALUE, conversation])
    .sort(([first], [second]) => first - second)
    .map(([, conversation]) => conversation);
}
