import { html } from "./dom.js";
import { metric, report, systems } from "./report.js";

export const NO_TEXT =
  "Score files hold no text. To read the conversations here, give dialoflow compare the logs themselves.";

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const place = (share) => `${(100 * share).toFixed(2)}%`;
export const figure = (value) => (value === null ? "–" : value.toFixed(metric.digits).replace("-", "−"));
export const signed = (value) => (value > 0 ? "+" : "") + figure(value);
export const interval = ({ low, high }, write = figure) => (low === null ? "" : `${write(low)} to ${write(high)}`);

export const dateFormat = (parts) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...parts });
export const moment = dateFormat({ dateStyle: "medium", timeStyle: "short" });

const SERIES_COLOURS = 8;
export const series = (system) => `series-${systems.length === 1 ? 1 : system % SERIES_COLOURS}`;
export const systemName = (system) => html(`span.system.${series(system)}`, html("bdi", systems[system].name));
export const legend = (shown) => shown.length > 1 && html(".legend", shown.map(systemName));

export const findingLabel = (name) => report.findings[name]?.label ?? name;
export const findingTag = (name) => html("span.tag.bad", findingLabel(name));
