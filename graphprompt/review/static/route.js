// Which view is open. It is kept after the # of the address, so Back and reloading work.

/** Such as { view: "class", subject: "heron" }. */
export function currentRoute() {
  const [[view, subject] = ["overview", ""]] = new URLSearchParams(location.hash.slice(1));
  return { view, subject };
}

export const link = (view, subject) =>
  `#${view}${subject === undefined ? "" : `=${encodeURIComponent(subject)}`}`;

/** With `replace`, Back does not return to the view that is left. */
export function go(view, subject, { replace = false } = {}) {
  location[replace ? "replace" : "assign"](link(view, subject));
}
