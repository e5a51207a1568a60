// Banners for what is wrong, and a toast for what has just happened.

import { Button, Message } from "../controls.js";
import { link } from "../route.js";
import { state, update } from "../store.js";
import { dismissNews } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { Notes } from "./history.js";

const NEWS_SHOWN = 3;

const Dismiss = ({ onClick }) =>
  html`<${Button} kind="quiet" icon="close" title="Dismiss" onClick=${onClick} />`;

export function Banners() {
  const { offline, unsaved, saving, news, discovery } = state;
  const [dismissed, dismiss] = useState({});
  const banner = (heading, text, onClose) =>
    html`<div class="banner" role="alert">
      <p><b>${heading}</b> <${Message} text=${text} /></p>
      ${onClose && html`<${Dismiss} onClick=${onClose} />`}
    </div>`;

  if (offline) {
    const heading = unsaved ? "Your last edit was not saved." : "Edits cannot be saved.";
    return banner(saving ? "Your last edit is not saved yet." : heading, offline);
  }
  return [
    unsaved && banner("Your last edit was not saved.", unsaved, () => update({ unsaved: null })),
    discovery.problem && banner("A file of the discovery cannot be used.", discovery.problem),
    discovery.missingImages && banner("", discovery.missingImages),
    Object.entries(discovery.jobs).map(
      ([job, { error, number }]) =>
        error &&
        dismissed[job] !== number &&
        !(job === "sort" && state.dialog) &&
        banner("", error, () => dismiss({ ...dismissed, [job]: number })),
    ),
    news.length > 0 &&
      html`<div class="banner news" role="status">
        <div>
          ${news.slice(0, NEWS_SHOWN).map(
            ({ text, notes }) => html`<p><b>${text}</b></p><${Notes} notes=${notes} />`,
          )}
        </div>
        <a class="button quiet" href=${link("history")}>History</a>
        <${Dismiss} onClick=${dismissNews} />
      </div>`,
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
