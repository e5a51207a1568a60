// Asking before an edit of many images that are not all on the screen.

import { html } from "../vendor/htm-preact.js";
import { Dialog, Footer, useSaving } from "./dialog.js";

export function Ask({ title, text, warning, action, run }) {
  const [save, failure] = useSaving();
  return html`<${Dialog} title=${title} onSubmit=${() => save(run)}>
    ${failure}
    <${Footer} action=${action} warning=${warning}>${text}<//>
  <//>`;
}
