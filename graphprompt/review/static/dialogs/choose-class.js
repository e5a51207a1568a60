// Choosing a class by its name: to move images to it, or to open it.

import { move } from "../edits.js";
import { count } from "../format.js";
import { currentRoute, go } from "../route.js";
import { closeDialog, state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { Dialog } from "./dialog.js";
import { NameField } from "./name-field.js";

const COMPARED_IMAGES = 50;

let last = null; // the class last moved to

/** Until a name is typed, it lists the class last moved to, and then the most similar ones. */
export function MoveImages({ rows, onStart, title = `Move ${count(rows.length, "image")} to` }) {
  const [seen] = useState(state.discovery.version);
  const { answer } = useAnswer("nearest", { row: rows.slice(0, COMPARED_IMAGES) });
  const likely = [last, ...(answer?.names ?? [])].filter((name) => name !== currentRoute().subject);

  function pick(name) {
    closeDialog();
    last = name;
    const saving = move(rows, name, seen);
    onStart?.(saving);
  }

  return html`<${Dialog} title=${title}>
    <${NameField} likely=${likely} placeholder="A class, or a new name" onPick=${pick} />
  <//>`;
}

export function GoToClass() {
  const { classes, junk } = state.discovery;

  function pick(name) {
    closeDialog();
    go("class", name);
  }

  return html`<${Dialog} title="Open a class">
    <${NameField} classes=${[...classes, junk]} fresh="never" placeholder="A class" onPick=${pick} />
  <//>`;
}
