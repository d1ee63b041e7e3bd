// Estimates as a dot on its 95% interval.
import { html } from "./dom.js";
import { place } from "./format.js";
import { extent } from "./report.js";

/** The function that draws any of these estimates on a scale that they share. A difference's scale shows its zero. */
export function intervalScale(estimates, { withZero = false } = {}) {
  const ends = estimates.flatMap(({ value, low, high }) => [value, low, high]).filter((end) => end !== null);
  const [least, most] = extent(withZero ? [0, ...ends] : ends);
  const share = (value) => (most > least ? 0.05 + (0.9 * (value - least)) / (most - least) : 0.5);
  return ({ value, low, high }, colour) =>
    html(
      `.interval.${colour}`,
      { "aria-hidden": "true" },
      withZero && html("span.zero", { style: { left: place(share(0)) } }),
      low !== null &&
        html("span.range", { style: { left: place(share(low)), width: place(share(high) - share(low)) } }),
      value !== null && html("span.dot", { style: { left: place(share(value)) } }),
    );
}
