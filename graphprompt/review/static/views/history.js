// Every edit and regrouping, the newest first. Any edit can be undone from here.

import { Busy, Button, Message, Page } from "../controls.js";
import { redo, undo } from "../edits.js";
import { Picture } from "../picture.js";
import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";

const WHEN = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

export const Notes = ({ notes }) =>
  notes.map((note) => html`<p class="note"><${Message} text=${note} /></p>`);

export function History({ visit }) {
  const [pages, setPages] = useState(1);
  const { answer, error } = useAnswer("history", { pages }, state.discovery.version);
  if (!answer) return html`<${Busy}>${error}<//>`;
  return html`<${Page} place=${visit}>
    <header class="heading"><h1>History</h1></header>
    <p class="hint">Undoing an earlier edit does not change images that you have edited since.</p>
    <div class="lines">${answer.events.map((event) => html`<${Event} key=${event.number} ...${event} />`)}</div>
    ${answer.hasMore && html`<${Button} onClick=${() => setPages(pages + 1)}>Show earlier<//>`}
  <//>`;
}

function Event({ number, time, text, notes, sample, undone_by }) {
  const [verb, revert] = undone_by > 0 ? ["Redo", redo] : ["Undo", undo];
  return html`<article class=${undone_by > 0 ? "undone" : ""}>
    <time>${WHEN.format(time * 1000)}</time>
    <div class="what">${text}<${Notes} notes=${notes} /></div>
    <div class="strip">
      ${sample.map((row) => html`<div key=${row} class="square"><${Picture} row=${row} width=${56} /></div>`)}
    </div>
    ${
      undone_by >= 0 &&
      html`<${Button} onClick=${({ detail }) => detail < 2 && revert(number)}>${verb}<//>`
    }
  </article>`;
}
