// All of the view is in the address, so that any list or conversation can be linked to and Back works.

export const COLUMN = "column:";
export const address = () => new URLSearchParams(location.hash.slice(1));

/** The link that sets `changes` on top of `base`. An empty value removes a setting. */
export function linkTo(changes, base = address()) {
  const settings = new URLSearchParams(base);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === undefined || value === "") settings.delete(name);
    else settings.set(name, value);
  }
  return `#${settings}`;
}

export const listLink = (filters) => linkTo({ view: "conversations", ...filters }, "");
export const go = (changes) => (location.hash = linkTo(changes));
/** Changes the view without adding a step to the browser's history. */
export const adjust = (changes) => location.replace(linkTo(changes));
