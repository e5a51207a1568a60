// Groups of copies and near-copies. Keeping one marks the others as junk, and deletes no file.

import { Badge, Busy, Button, Empty, Name, Page } from "../controls.js";
import { Ask } from "../dialogs/ask.js";
import { markAsJunk } from "../edits.js";
import { count } from "../format.js";
import { Picture } from "../picture.js";
import { openDialog, state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { useDetails } from "./listing.js";

const PAGE = 20;
const MOST_SHOWN = 12; // of one group

export function Duplicates({ visit }) {
  const { answer, error } = useAnswer("duplicates", {}, state.discovery.version);
  const [shown, show] = useState(PAGE);
  if (!answer) return html`<${Busy}>${error ?? "Looking for duplicates…"}<//>`;
  const { groups, labelled, version } = answer;
  if (!groups.length) {
    return html`<${Empty} icon="check" title="No duplicates">No two images are copies or near-copies.<//>`;
  }
  const others = groups.flatMap((rows) => rows.slice(1));
  const keepFirsts = () =>
    openDialog(Ask, {
      title: "Keep the first of each group",
      text: `Marks ${count(others.length, "image")} as junk. No file is deleted.`,
      warning: labelled > 0 && `You have labelled ${count(labelled, "image")} among them.`,
      action: "Mark as junk",
      run: () => markAsJunk(others, version),
    });

  return html`<${Page} place=${visit}>
    <header class="heading">
      <h1>Duplicates</h1>
      <p>${count(groups.length, "group")}</p>
      <${Button} onClick=${keepFirsts}>Keep the first of each…<//>
    </header>
    <p class="hint">Keeping one of a group marks the others as junk. Labelled images come first.</p>
    <div class="lines">
      ${groups.slice(0, shown).map((rows) => html`<${Group} key=${rows[0]} rows=${rows} seen=${version} />`)}
    </div>
    ${groups.length > shown && html`<${Button} onClick=${() => show(shown + PAGE)}>Show more<//>`}
  <//>`;
}

function Group({ rows, seen }) {
  const shown = rows.slice(0, MOST_SHOWN);
  const details = useDetails(shown, 0, shown.length);
  // After a click the next group moves up, and a second click must not land on it.
  const keep = (kept) => ({ detail }) =>
    detail < 2 && !state.saving && markAsJunk(rows.filter((row) => row !== kept), seen);

  return html`<article class="copies">
    ${shown.map((row) => {
      const { path = "", label = "", confirmed } = details.get(row) ?? {};
      return html`<figure key=${row} title=${path}>
        <div class="square">
          <${Picture} row=${row} width=${150} alt=${path} /><${Badge} confirmed=${confirmed} />
        </div>
        <small><${Name} text=${label} /><${Name} text=${path} /></small>
        <${Button} onClick=${keep(row)}>Keep this one<//>
      </figure>`;
    })}
    ${rows.length > shown.length && html`<p class="hint">and ${count(rows.length - shown.length, "other")}</p>`}
  </article>`;
}
