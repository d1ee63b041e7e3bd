/** Evenly spaced round numbers from at or below `low` to at or above `high`, in about `steps` steps at most. */
export function roundSteps(low, high, steps) {
  const least = (high - low || 1) / steps;
  const unit = 10 ** Math.floor(Math.log10(least));
  const width = [1, 2, 5, 10].map((factor) => factor * unit).find((round) => round >= least);
  const step = (number) => Number((number * width).toPrecision(12));
  let number = Math.floor(low / width);
  if (step(number) > low) number -= 1;
  const values = [step(number)];
  do values.push(step((number += 1)));
  while (values.at(-1) < high);
  return values;
}
