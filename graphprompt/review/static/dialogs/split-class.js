// Splitting a class in two where its images differ most.

import { Busy, Button } from "../controls.js";
import { edit } from "../edits.js";
import { count, number } from "../format.js";
import { currentRoute, go } from "../route.js";
import { closeDialog, state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { Dialog } from "./dialog.js";
import { cleanName } from "./name-field.js";
import { Samples, useStruck } from "./samples.js";

export function SplitClass({ name }) {
  const { answer, error } = useAnswer("parts", { name, split: true });
  const title = `Split ${name}`;
  if (answer?.parts.length === 2) return html`<${Halves} ...${{ name, title, ...answer }} />`;
  return html`<${Dialog} title=${title} kind="wide">
    ${answer ? html`<p>This class has no two images that differ.</p>` : html`<${Busy}>${error}<//>`}
  <//>`;
}

function Halves({ name, title, parts, version }) {
  const [typed, setTyped] = useState(["", ""]);
  const [struck, toggle] = useStruck();
  const defaults = [name, state.discovery.unusedName];
  const labels = typed.map((text, half) => cleanName(text) || defaults[half]);
  const isReady = labels[0] !== labels[1];

  async function split() {
    if (!isReady) return;
    closeDialog();
    const changes = parts.flatMap(({ rows, typical }, half) => [
      // What the user vouched for was the old name, not the new one.
      ...(labels[half] === name ? [] : [{ rows, label: labels[half], confirmed: false }]),
      { rows: typical.filter((row) => !struck.includes(row)), confirmed: true },
    ]);
    const text = `Split ${name} into ${labels.join(" and ")}`;
    const saved = await edit(() => text, changes, version);
    if (saved && currentRoute().subject === name && !labels.includes(name)) go("class", labels[0]);
  }

  return html`<${Dialog} title=${title} kind="wide" onSubmit=${split}>
    <div class="halves">
      ${parts.map(
        ({ rows, confirmed }, half) =>
          html`<label>
            <small>
              A name for these ${count(rows.length, "image")}
              ${confirmed > 0 && `, of which ${number(confirmed)} confirmed`}
            </small>
            <input
              type="text"
              list="classes"
              maxlength="200"
              placeholder=${defaults[half]}
              onInput=${({ target }) => setTyped(typed.with(half, target.value))}
            />
          </label>`,
      )}
      ${parts.map(({ typical }) => html`<${Samples} rows=${typical} struck=${struck} onToggle=${toggle} />`)}
    </div>
    <datalist id="classes">${state.discovery.classes.map((entry) => html`<option value=${entry.name} />`)}</datalist>
    <footer>
      <p class="hint">
        The images shown will be confirmed; click any that do not belong. The
        rest of a renamed half become suggestions.
      </p>
      <${Button} type="submit" kind="primary" shortcut="Enter" disabled=${!isReady}>Split<//>
    </footer>
  <//>`;
}
