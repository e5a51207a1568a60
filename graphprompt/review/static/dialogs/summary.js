// How `discover` read the labels, and how it made the result.

import { state } from "../store.js";
import { html } from "../vendor/htm-preact.js";
import { Dialog } from "./dialog.js";

export const Summary = () =>
  html`<${Dialog} title="How this result was made">
    <dl class="facts">
      ${state.discovery.summary.map(([name, text]) => html`<dt>${name}</dt><dd>${text}</dd>`)}
    </dl>
  <//>`;
