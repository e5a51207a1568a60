// Keeps the page up to date with the server, which other tabs, the sheet and `discover` change.

import { get, post } from "./api.js";
import { count } from "./format.js";
import { forgetVisits, go } from "./route.js";
import { state, toast, update } from "./store.js";
import { useEffect, useState } from "./vendor/htm-preact.js";

const PATIENCE = 5; // seconds

let asking = Promise.resolve();

/** Fetches the server's state. Calls are queued, so an old answer never replaces a newer one. */
export function refresh() {
  return (asking = asking.then(ask));
}

async function ask() {
  const before = state.discovery;
  try {
    const answer = await get("state", { version: before?.version }, before && PATIENCE);
    const discovery = { ...before, ...answer };
    const gist = (known) => JSON.stringify([known?.version, known?.jobs, known?.problem]);
    if (!state.offline && gist(discovery) === gist(before)) return;
    if (discovery.numbering !== before?.numbering) forgetVisits();
    const unheard = discovery.news.filter(({ number }) => number > (before?.version ?? heard()));
    update({ discovery, offline: null, news: [...unheard, ...state.news] });
    if (before) announceJobs(before.jobs, discovery);
  } catch (error) {
    update({ offline: error.message });
  }
}

const HEARD = `heard${location.search}`;
const heard = () => Number(sessionStorage.getItem(HEARD));

export function dismissNews() {
  sessionStorage.setItem(HEARD, state.discovery.version);
  update({ news: [] });
}

export async function keepInSync() {
  if (!document.hidden || !state.discovery) await refresh();
  setTimeout(keepInSync, 1000);
}

export const regroup = () => regroupInto(null);

/** `classes` is a number, "auto" to estimate it, or null to keep the last setting. */
export async function regroupInto(classes) {
  await post("regroup", { classes }).catch((error) => toast(error.message));
  await refresh();
}

function announceJobs(before, { jobs, moved, hasJustMoved }) {
  const hasEnded = (name) =>
    jobs[name].message && (before[name].running || before[name].number !== jobs[name].number);
  if (hasEnded("sort") && !state.dialog) toast(jobs.sort.message);
  if (!hasEnded("regroup")) return;
  if (!hasJustMoved || !moved) return toast("Regrouped. No image moved.");
  const action = { label: "Show them", run: () => go("moves") };
  toast(`Regrouped. ${count(moved, "image")} moved.`, action);
}

/**
 * The response to a GET request, which is repeated when `path`, `query` or `version` changes.
 * The last answer stays until the next arrives. A null path sends no request.
 */
export function useAnswer(path, query, version) {
  const [outcome, setOutcome] = useState({});
  useEffect(() => {
    if (path === null) return;
    let wanted = true;
    get(path, query).then(
      (answer) => wanted && setOutcome({ answer, query }),
      (error) => wanted && setOutcome((last) => ({ ...last, error: error.message })),
    );
    return () => (wanted = false);
  }, [path, JSON.stringify(query), version, state.offline]);
  return outcome;
}
