import { listLink } from "./address.js";
import { card, html, oneTabStop } from "./dom.js";
import { count, figure, legend, place, series, systemName } from "./format.js";
import { conversations, extent, metric, scoresOf, systems } from "./report.js";
import { roundSteps } from "./scale.js";

const BINS = 14;
const NUDGE = 1e-6; // A bin holds its lower edge and not its upper one, so the last edge must pass the best score.

export function histogramCard(shown) {
  const scores = new Map(
    shown.map((system) => [system, scoresOf(conversations.filter((one) => one.system === system))]),
  );
  const [least, most] = extent([...scores.values()].flat());
  if (least > most) return null;
  const edges = roundSteps(least, most > least ? most + NUDGE : most, BINS);
  const bins = edges.slice(1).map((high, at) => [edges[at], high]);
  const inBin = (system, [low, high]) => scores.get(system).filter((score) => score >= low && score < high).length;
  const share = (system, bin) => inBin(system, bin) / (scores.get(system).length || 1);
  const [, tallest] = extent(shown.flatMap((system) => bins.map((bin) => share(system, bin))));

  function bar(system, bin) {
    const [{ name }, found] = [systems[system], inBin(system, bin)];
    if (!found) return html("div");
    const title = `${name}: ${count(found)} from ${bin.map(figure).join(" to ")}`;
    return html(
      `a.${series(system)}`,
      { href: listLink({ system: name, score: bin.join("~") }), title },
      html("span", { style: { height: place(share(system, bin) / tallest) } }),
    );
  }
  const chart = (some) =>
    oneTabStop(
      html(
        ".histogram",
        bins.map((bin) =>
          html(
            ".bin",
            some.map((system) => bar(system, bin)),
          ),
        ),
      ),
    );
  const isStacked = shown.length > 2;
  const ends = metric.sign > 0 ? ["worse", "better"] : ["better", "worse"];
  return card(
    `${metric.label} by conversation`,
    "The share of each system's conversations.",
    !isStacked && legend(shown),
    isStacked ? shown.map((system) => html(".strip.note", systemName(system), chart([system]))) : chart(shown),
    html(
      ".axis.note",
      html("span", `${figure(edges[0])} · ${ends[0]}`),
      html("span", `${ends[1]} · ${figure(edges.at(-1))}`),
    ),
  );
}
