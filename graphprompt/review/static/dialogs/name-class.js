// Naming, renaming and merging a class. All three give its images another name.

import { Busy } from "../controls.js";
import { edit } from "../edits.js";
import { count } from "../format.js";
import { currentRoute, go } from "../route.js";
import { closeDialog, state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useLayoutEffect, useState } from "../vendor/htm-preact.js";
import { Checkbox, Dialog } from "./dialog.js";
import { NameField } from "./name-field.js";
import { Samples, useStruck } from "./samples.js";

export const NameClass = ({ name }) => html`<${Relabel} name=${name} />`;
export const MergeClass = ({ name }) => html`<${Relabel} name=${name} merging />`;

function Relabel({ name, merging }) {
  const { classes } = state.discovery;
  const { answer, error } = useAnswer("parts", { name });
  const [struck, toggle] = useStruck();
  const [all, setAll] = useState(false);
  const part = answer?.parts[0];
  const [label, pick] = useState(null);
  const others = classes.filter((entry) => entry.name !== name);
  const isNovel = classes.some((entry) => entry.name === name && entry.novel);
  // A known class has confirmed images to carry the new name. A novel one needs some.
  const needsSamples = isNovel || part?.confirmed === 0;

  // A quick typist may pick a name before the class's images have arrived.
  useLayoutEffect(() => void (part && label && relabel()), [part, label]);

  async function relabel() {
    closeDialog();
    const vouched = all ? part.rows : needsSamples ? part.typical : [];
    const changes = [
      { rows: part.rows, label },
      { rows: vouched.filter((row) => !struck.includes(row)), confirmed: true },
    ];
    const exists = others.some((entry) => entry.name === label);
    const text = exists ? `Merged ${name} into ${label}` : `Renamed ${name} to ${label}`;
    if ((await edit(() => text, changes, answer.version)) && currentRoute().subject === name) {
      go("class", label);
    }
  }

  const title = merging ? `Merge ${name} into` : `${isNovel ? "Name" : "Rename"} ${name}`;
  return html`<${Dialog} title=${title}>
    <${NameField}
      classes=${others}
      likely=${answer?.nearest ?? []}
      fresh=${merging ? "never" : "first"}
      placeholder=${merging ? "Another class; the most similar are first" : "A new name, or a similar class to merge it into"}
      onPick=${pick}
    />
    ${!part && html`<${Busy}>${error}<//>`}
    ${
      part &&
      html`
      <${Samples} rows=${part.typical} struck=${struck} onToggle=${needsSamples && toggle} />
      <p class="hint">
        ${
          needsSamples
            ? "These typical images will be confirmed, and the rest follow as suggestions. Click any that do not belong."
            : "Confirmed images stay confirmed, and suggestions stay suggestions."
        }
      </p>
      <${Checkbox} checked=${all} onChange=${setAll}>Confirm all ${count(part.rows.length, "image")}<//>
    `
    }
  <//>`;
}
