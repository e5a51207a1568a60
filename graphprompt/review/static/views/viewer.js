// The image under the cursor, at full size. The gallery's keys go on working beneath it.

import { Button } from "../controls.js";
import { number } from "../format.js";
import { state } from "../store.js";
import { html } from "../vendor/htm-preact.js";
import { ActionButtons } from "./actions.js";
import { useDetails } from "./listing.js";
import { Zoomable } from "./zoom.js";

export function Viewer({ rows, selection, actions, onClose }) {
  const { cursor } = selection;
  const row = rows[cursor];
  const details = useDetails(rows, cursor, cursor + 1).get(row);
  const isJunk = details?.label === state.discovery.junk.name;
  const step = (icon, title, by) =>
    html`<${Button}
      icon=${icon}
      title=${title}
      disabled=${!(cursor + by in rows)}
      onClick=${() => selection.moveTo(cursor + by)}
    />`;

  return html`<section class="viewer" aria-label="Full size">
    <header class="heading">
      <h1 class="name" title=${details?.path}>${details?.path}</h1>
      <p>${number(cursor + 1)} of ${number(rows.length)}</p>
      <small>Click, scroll or press Z to zoom</small>
      <${Button} shortcut="Esc" onClick=${onClose}>Close<//>
    </header>
    <div class="stage">
      ${step("previous", "Previous image", -1)}
      <${Zoomable} key=${row} row=${row} alt=${details?.path} />
      ${step("next", "Next image", 1)}
    </div>
    <footer class="actionbar">
      <p>
        <b class="name">${details?.label}</b>
        ${details?.from && html`<small class="name">was ${details.from}</small>`}
        ${details?.confirmed && !isJunk && html`<span class="status good">Confirmed</span>`}
        ${details?.confirmed === false && html`<span class="status">Suggested</span>`}
        ${selection.chosen.has(row) && html`<span class="status">Selected</span>`}
      </p>
      <${ActionButtons} actions=${actions} inJunk=${isJunk} />
    </footer>
  </section>`;
}
