// Elements are built from nodes and never from markup, so that log text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** `html("a.button", {href}, "Open")`. The attributes may be left out, and so is a child that is false or null. */
const builder =
  (namespace) =>
  (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag || "div");
    const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
    fill(element, attributes, rest).classList.add(...classes);
    return element;
  };

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");
export const byId = (id) => document.getElementById(id);

export function show(parent, ...children) {
  parent.replaceChildren();
  return fill(parent, {}, children);
}

export function card(title, note, control, ...children) {
  return html(
    "section.card",
    { "aria-label": title },
    html("header", html("div", html("h2", title), note && html("p.note", note)), control),
    children,
  );
}

/** `choices` are [value, text] pairs. */
export function dropdown(label, choices, value, onPick) {
  const select = html(
    "select",
    { "aria-label": label, onchange: () => onPick(select.value) },
    choices.map(([choice, text]) => html("option", { value: choice }, text)),
  );
  select.value = value;
  return select;
}

/** Makes the links of a chart one tab stop, with the arrow keys moving among them. */
export function oneTabStop(chart) {
  const links = [...chart.querySelectorAll("a")];
  links.forEach((link, at) => link.setAttribute("tabindex", at ? -1 : 0));
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    links[links.indexOf(event.target) + step]?.focus();
  });
  return chart;
}
