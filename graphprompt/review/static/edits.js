// Edits, undo and redo. The page shows a change only once it is on disk.

import { post } from "./api.js";
import { count } from "./format.js";
import { currentRoute, go } from "./route.js";
import { state, toast, update } from "./store.js";
import { refresh } from "./sync.js";

let queue = Promise.resolve();

/**
 * Saves `steps`, each { do, rows, name, to }, as one edit, and resolves to the server's answer if
 * that worked. It is refused if one of the images has changed since version `seen`.
 */
export function edit(steps, { seen, text } = {}) {
  return inTurn(async () => {
    const saved = await post("edits", { steps, text, seen: seen ?? state.discovery.version });
    if (saved.edit) toast(saved.text, { label: "Undo", run: () => undo(saved.edit) });
    else toast("Nothing needed changing.");
    return saved;
  });
}

export const move = (rows, to, seen) => edit([{ do: "move", rows, to }], { seen });
export const confirm = (rows, seen) => edit([{ do: "confirm", rows }], { seen });
export const withdraw = (rows) => edit([{ do: "withdraw", rows }]);
export const keep = (rows) => edit([{ do: "keep", rows }]);
export const markAsJunk = (rows, seen) => move(rows, state.discovery.junk.name, seen);

/** Without a number, these act on the last edit, whichever tab or sheet made it. */
export const undo = (number) => revert("undo", "Undone", number);
export const redo = (number) => revert("redo", "Redone", number);

function revert(verb, word, number) {
  return inTurn(async () => {
    // After a failed refresh the page's state may be stale, so the server must decide.
    if (!number && !state.offline && !state.discovery[verb]) return toast(`Nothing to ${verb}.`);
    const { text, spared, renamed } = await post(verb, { edit: number });
    const rest = spared ? `. Left ${count(spared, "image")} that changed since.` : "";
    toast(`${word}: ${text}${rest}`);
    const { view, subject } = currentRoute();
    if (view === "class" && Object.hasOwn(renamed, subject)) {
      go(view, renamed[subject], { replace: true });
    }
  });
}

/** Runs one write at a time, in the order of the keys pressed, and says if it failed. */
function inTurn(write) {
  update({ saving: state.saving + 1 });
  return (queue = queue.then(async () => {
    let unsaved = null;
    const outcome = await write().catch((error) => void (unsaved = error.message));
    await refresh();
    update({ saving: state.saving - 1, unsaved, ...(unsaved && { toast: null }) });
    return outcome;
  }));
}

addEventListener("beforeunload", (event) => state.saving && event.preventDefault());
