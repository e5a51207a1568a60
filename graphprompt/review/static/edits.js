// Edits, and this tab's undo and redo. The page shows a change only once it is on disk.

import { post } from "./api.js";
import { count } from "./format.js";
import { state, toast, update } from "./store.js";
import { refresh } from "./sync.js";

// The server keeps the edits; these are their numbers. They outlast a reload, but not the server.
const HISTORY = `history${location.search}`;
export const history = JSON.parse(sessionStorage.getItem(HISTORY)) ?? { undo: [], redo: [] };

let queue = Promise.resolve();

/**
 * Saves `changes`, each { rows, label, confirmed }, and resolves to whether that worked.
 * The server refuses them if one of the images has changed since version `seen`.
 */
export function edit(describe, changes, seen) {
  return inTurn(async () => {
    const saved = await post("edits", { changes, seen: seen ?? state.discovery.version });
    if (!saved.edit) return toast("Nothing needed changing.");
    const text = describe(count(saved.changed, "image"));
    history.undo.push({ edit: saved.edit, text });
    history.redo = [];
    toast(text, { label: "Undo", run: undo });
  });
}

export const move = (rows, label, seen) =>
  edit((images) => `Moved ${images} to ${label}`, [{ rows, label, confirmed: true }], seen);

export const confirm = (rows) =>
  edit((images) => `Confirmed ${images}`, [{ rows, confirmed: true }]);

export const withdraw = (rows) =>
  edit((images) => `Withdrew the label of ${images}`, [{ rows, confirmed: false }]);

export const markAsJunk = (rows) =>
  edit(
    (images) => `Marked ${images} as junk`,
    [{ rows, label: state.discovery.junk.name, confirmed: true }],
  );

export const undo = () => revert("undo", "redo", "Undone");
export const redo = () => revert("redo", "undo", "Redone");

function revert(from, to, word) {
  return inTurn(async () => {
    const last = history[from].at(-1);
    if (!last) return toast(`Nothing to ${from}.`);
    const { edit, skipped } = await post(`edits/${last.edit}/undo`).catch((error) => {
      if (error.cause === 409) history[from] = []; // the server no longer has these edits
      throw error;
    });
    history[from].pop();
    if (edit) history[to].push({ ...last, edit });
    const spared = skipped ? `. Left ${count(skipped, "image")} that changed since.` : "";
    toast(`${word}: ${last.text}${spared}`);
  });
}

/** Runs one write at a time, in the order of the keys pressed, and says if it failed. */
function inTurn(write) {
  update({ saving: state.saving + 1 });
  return (queue = queue.then(async () => {
    const unsaved = await write().then(
      () => null,
      (error) => error.message,
    );
    sessionStorage.setItem(HISTORY, JSON.stringify(history));
    await refresh();
    update({ saving: state.saving - 1, unsaved, ...(unsaved && { toast: null }) });
    return !unsaved;
  }));
}

addEventListener("beforeunload", (event) => state.saving && event.preventDefault());
