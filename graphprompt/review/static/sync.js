// Keeps the page up to date with the server, which other tabs, the sheet and `discover` change.

import { get, post } from "./api.js";
import { count } from "./format.js";
import { go } from "./route.js";
import { state, toast, update } from "./store.js";
import { useEffect, useState } from "./vendor/htm-preact.js";

let asking = Promise.resolve();

/** Asks for news. Calls take turns, so an old answer never replaces a newer one. */
export function refresh() {
  return (asking = asking.then(ask));
}

async function ask() {
  const before = state.discovery;
  try {
    const discovery = { ...before, ...(await get("state", { version: before?.version })) };
    const news = (known) => JSON.stringify([known?.version, known?.jobs, known?.problem]);
    if (state.offline || news(discovery) !== news(before)) update({ discovery, offline: null });
    if (before) announceRegrouping(before.jobs.regroup, discovery);
  } catch (error) {
    update({ offline: error.message });
  }
}

export async function keepInSync() {
  if (!document.hidden || !state.discovery) await refresh();
  setTimeout(keepInSync, 1000);
}

export const regroup = () => regroupInto(null);

/** `classes` is a number, "auto" to estimate it, or null to go on as before. */
export async function regroupInto(classes) {
  await post("regroup", { classes }).catch((error) => toast(error.message));
  await refresh();
}

function announceRegrouping(before, { jobs: { regroup: now }, moved }) {
  if (now.running || now.error || (!before.running && before.number === now.number)) return;
  const action = moved ? { label: "Show them", run: () => go("moved") } : undefined;
  toast(`Regrouped. ${moved ? count(moved, "image") : "No image"} moved.`, action);
}

/**
 * The answer to a GET, asked again when `path`, `query` or `version` changes.
 * The last answer stays until the next arrives. A null path asks nothing.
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
