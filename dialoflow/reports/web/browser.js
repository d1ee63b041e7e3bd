// The page of conversations: the filtered list, and the open conversation beside its pair.
import { address, adjust, linkTo } from "./address.js";
import { chatView } from "./chat.js";
import { byId, html, show } from "./dom.js";
import { listEntry, markTags } from "./entry.js";
import { filterBar } from "./filters.js";
import { count, counted } from "./format.js";
import { RATINGS, toggleMark } from "./marks.js";
import { selected, turnOfInterest } from "./query.js";
import { conversations } from "./report.js";

const ENTRIES_A_PAGE = 50;
const SHORTCUTS = [
  ["j", "next"],
  ["k", "previous"],
  ["g", "good"],
  ["b", "bad"],
  ["/", "search"],
];

/** Builds the page, and gives the function that makes it show the settings of the address. */
export function conversationBrowser() {
  const page = byId("conversations");
  const [filters, updateFilters] = filterBar();
  const total = html("p.total", { role: "status" });
  const entries = html("div");
  const more = html("button.button", { type: "button", onclick: () => listMore()?.focus() }, "Show more");
  const list = html("nav.list", { "aria-label": "Conversations" }, entries, more);
  const reader = html("section.reader", { "aria-label": "Open conversation" });
  const keys = html(
    "p.keys.note",
    SHORTCUTS.map(([key, action]) => html("span", html("kbd", key), ` ${action}`)),
  );
  show(page, filters, html(".panes", html(".results", total, list, keys), reader));

  let query, open;
  let found = [];

  function listMore() {
    const start = entries.children.length;
    for (const conversation of found.slice(start, start + ENTRIES_A_PAGE)) {
      entries.append(listEntry(conversation, address()));
    }
    more.hidden = entries.children.length === found.length;
    return entries.children[start];
  }

  function showOpen(settings) {
    const pair = [open, conversations[open?.partner]]
      .filter(Boolean)
      .sort((first, second) => first.system - second.system);
    const absence = settings.has("open")
      ? "This report has no such conversation."
      : "No conversation matches these filters.";
    reader.classList.toggle("paired", pair.length > 1);
    show(
      reader,
      html("a.back", { href: linkTo({ open: null }) }, "← All results"),
      open
        ? pair.map((side) => chatView(side, settings, turnOfInterest(open, settings) ?? 0))
        : html("p.nothing", absence),
    );
    reader.style.setProperty("--turns", Math.max(1, ...pair.map(({ turns }) => turns)));
    reader.children[1 + pair.indexOf(open)]?.classList.add("open");
    reader.scrollTop = 0;
    entries.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const entry = entries.children[found.indexOf(open)];
    entry?.setAttribute("aria-current", "true");
    entry?.scrollIntoView({ block: "nearest" });
  }

  function step(by) {
    const at = found.indexOf(open) + by;
    if (!found[at]) return;
    if (at === entries.children.length) listMore();
    adjust({ open: found[at].key });
    open = found[at]; // The next key may come before the address has changed.
  }

  const actions = {
    j: () => step(1),
    k: () => step(-1),
    g: () => open && toggleMark(open, RATINGS.good),
    b: () => open && toggleMark(open, RATINGS.bad),
    "/": () => byId("search").focus(),
  };
  addEventListener("keydown", (event) => {
    if (page.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select")) return event.key === "Escape" && page.focus();
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  });
  addEventListener("marks", () =>
    entries.querySelectorAll(".marked").forEach((slot, at) => show(slot, markTags(found[at]))),
  );
  // Enter on an entry goes on into its conversation, which would else be up to 50 tab stops away.
  list.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches(".entry")) return;
    event.preventDefault();
    location.hash = event.target.hash;
    update(address());
    reader.querySelector(".open h2").focus();
  });

  let shown;
  function update(settings) {
    if (shown === String(settings)) return;
    shown = String(settings);
    const wanted = linkTo({ open: null }, settings);
    const isSameList = query === wanted;
    if (!isSameList) {
      [query, found] = [wanted, selected(settings)];
      const all = counted(conversations.length, "conversation");
      total.textContent = found.length < conversations.length ? `${count(found.length)} of ${all}` : all;
      show(entries);
      listMore();
      list.scrollTop = 0;
    }
    const before = open;
    open = settings.has("open") ? conversations.find(({ key }) => key === settings.get("open")) : found[0];
    page.classList.toggle("reading", settings.has("open"));
    updateFilters(settings);
    showOpen(settings);
    // A phone shows the list or the conversation, and scrolls the whole page.
    if (!list.checkVisibility()) scrollTo(0, 0);
    else if (!reader.checkVisibility() && isSameList)
      entries.children[found.indexOf(before)]?.scrollIntoView({ block: "center" });
  }
  return update;
}
