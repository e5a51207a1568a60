// What the last regrouping moved, from which class to which.

import { Busy, Button, Empty, Page } from "../controls.js";
import { confirm } from "../edits.js";
import { count, number } from "../format.js";
import { Picture } from "../picture.js";
import { link } from "../route.js";
import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html } from "../vendor/htm-preact.js";

export function Moves({ visit }) {
  const { version, moved, hasJustMoved } = state.discovery;
  const { answer, error } = useAnswer("moves", {}, version);
  if (!answer) return html`<${Busy}>${error}<//>`;
  if (!answer.moves.length) {
    return html`<${Empty} icon="moved" title="Nothing has moved">
      After Regroup, the images that changed class are shown here.
    <//>`;
  }
  return html`<${Page} place=${visit}>
    <header class="heading">
      <h1>Moved by regrouping</h1>
      <p>${count(moved, "image")}</p>
    </header>
    <p class="hint">
      ${!hasJustMoved && "The last regrouping moved nothing, so these are from the one before. "}
      They are suggestions. Open a row to check its images, or accept it to confirm them.
    </p>
    <div class="lines moves">
      ${answer.moves.map((move) => html`<${Move} key="${move.from} ${move.to}" ...${move} seen=${answer.version} />`)}
    </div>
  <//>`;
}

function Move({ from, to, size, open, typical, seen }) {
  const address = link("moved", `${from}\t${to}`);
  return html`<article>
    <a class="what" href=${address}><bdi>${from}</bdi> → <b><bdi>${to}</bdi></b>, ${number(size)}</a>
    <a class="strip" href=${address} tabindex="-1" aria-hidden="true">
      ${typical.map((row) => html`<div key=${row} class="square"><${Picture} row=${row} width=${56} /></div>`)}
    </a>
    <a class="button" href=${address}>Open</a>
    ${
      open.length
        ? html`<${Button} kind="last" onClick=${() => state.saving || confirm(open, seen)}>
            Accept ${number(open.length)}
          <//>`
        : html`<span class="status good last">Confirmed</span>`
    }
  </article>`;
}
