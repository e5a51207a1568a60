// What can be done to images, as keys and as buttons. The grid and the full-size view share it.

import { Button } from "../controls.js";
import { MoveImages } from "../dialogs/choose-class.js";
import { confirm, markAsJunk, withdraw } from "../edits.js";
import { go } from "../route.js";
import { openDialog, toast } from "../store.js";
import { html } from "../vendor/htm-preact.js";

/** Key bindings that act on `targets()`. Each edit starts with `onEdit(rows, saving, event)`. */
export function imageActions(targets, onEdit) {
  const on = (act) => (event) => {
    const rows = targets();
    if (rows.length) act(rows, (saving) => onEdit(rows, saving, event));
    else toast("Select some images first: click them, or press Space or an arrow key.");
  };
  const saving = (edit) => on((rows, onStart) => onStart(edit(rows)));
  return {
    m: on((rows, onStart) => openDialog(MoveImages, { rows, onStart })),
    c: saving(confirm),
    w: saving(withdraw),
    x: saving(markAsJunk),
    Delete: saving(markAsJunk),
    l: on((rows) => go("like", rows.at(-1))),
  };
}

export const ActionButtons = ({ actions, disabled, inJunk }) => html`
  <${Button} disabled=${disabled} shortcut="L" onClick=${actions.l}>Similar<//>
  ${!inJunk && html`<${Button} disabled=${disabled} shortcut="X" onClick=${actions.x}>Junk<//>`}
  <${Button} disabled=${disabled} shortcut="W" onClick=${actions.w}>${inJunk ? "Restore" : "Withdraw"}<//>
  <${Button} disabled=${disabled} shortcut="M" onClick=${actions.m}>Move to…<//>
  ${
    !inJunk &&
    html`<${Button} kind="primary" disabled=${disabled} shortcut="C" onClick=${actions.c}>Confirm<//>`
  }
`;
