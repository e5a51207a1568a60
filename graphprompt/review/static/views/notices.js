// Banners for what is wrong, and a toast for what has just happened.

import { Button } from "../controls.js";
import { state, update } from "../store.js";
import { html, useState } from "../vendor/htm-preact.js";

export function Banners() {
  const { offline, unsaved, discovery } = state;
  const { error, number } = discovery.jobs.regroup;
  const [dismissed, dismiss] = useState(null);
  const banner = (heading, text, onClose) =>
    html`<div class="banner" role="alert">
      <p><b>${heading}</b> ${text}</p>
      ${onClose && html`<${Button} kind="quiet" icon="close" title="Dismiss" onClick=${onClose} />`}
    </div>`;

  if (offline) {
    return banner(unsaved ? "Your last edit was not saved." : "Edits cannot be saved.", offline);
  }
  return [
    unsaved && banner("Your last edit was not saved.", unsaved, () => update({ unsaved: null })),
    discovery.problem && banner("A file of the discovery cannot be used.", discovery.problem),
    error && dismissed !== number && banner("", error, () => dismiss(number)),
  ];
}

export function Toast() {
  const { text, action } = state.toast ?? {};
  function act() {
    update({ toast: null });
    action.run();
  }
  return html`<div class="toasts" role="status">
    ${
      text &&
      html`<div class="toast">
      <span>${text}</span>
      ${action && html`<${Button} kind="quiet" onClick=${act}>${action.label}<//>`}
    </div>`
    }
  </div>`;
}
