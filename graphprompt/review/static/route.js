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

/** An object in which the open view keeps its place. Back and Forward return to the same one. */
export function currentVisit() {
  if (!history.state) history.replaceState(Math.random(), "");
  if (!visits.has(history.state)) visits.set(history.state, { id: history.state, show: "all" });
  return visits.get(history.state);
}

/** When rows are numbered anew, what was selected would be other images. */
export const forgetVisits = () => visits.clear();
