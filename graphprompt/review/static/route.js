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

const visits = new Map();

/** Holds a view's scroll position and selection. Back and Forward return the same object. */
export function currentVisit() {
  if (!history.state) history.replaceState(Math.random(), "");
  if (!visits.has(history.state)) visits.set(history.state, { id: history.state, show: "all" });
  return visits.get(history.state);
}

/** Called when the rows are renumbered, since a saved selection would then mean other images. */
export const forgetVisits = () => visits.clear();
