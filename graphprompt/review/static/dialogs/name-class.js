// Naming, renaming and merging a class. All three give it another name.

import { Busy, Name } from "../controls.js";
import { edit } from "../edits.js";
import { count } from "../format.js";
import { currentRoute, go } from "../route.js";
import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { Checkbox, Dialog, Footer, useSaving } from "./dialog.js";
import { useNameField, useWhenReady } from "./name-field.js";
import { Samples, useStruck } from "./samples.js";

export const NameClass = ({ name }) => html`<${Relabel} name=${name} />`;
export const MergeClass = ({ name }) => html`<${Relabel} name=${name} merging />`;

function Relabel({ name, merging }) {
  const { classes, junk } = state.discovery;
  const [isNovel] = useState(classes.some((entry) => entry.name === name && entry.novel));
  const [attempt, setAttempt] = useState(0);
  const { answer: own, error } = useAnswer("class", { name }, attempt);
  const { field, chosen } = useNameField({
    classes: classes.filter((entry) => entry.name !== name),
    likely: own?.nearest ?? [],
    initial: merging || isNovel ? "" : name,
    onlyKnown: merging,
    placeholder: merging
      ? "Another class; the most similar are first"
      : "A new name, or a similar class to merge it into",
  });
  const [struck, toggle] = useStruck();
  const [all, setAll] = useState(false);
  const [save, failure] = useSaving();

  // Regrouping learns a name from confirmed images, so naming a novel class must confirm some.
  const samples = own && (isNovel || !own.confirmed) ? own.samples : [];
  const vouched = (all ? own.open : samples).filter((row) => !struck.includes(row));
  const isValid = chosen && chosen.name !== junk.name && chosen.name !== name;
  const isMerge = isValid && !chosen.isNew;

  const submit = useWhenReady(own, async () => {
    if (!isValid) return;
    const to = chosen.name;
    const steps = [
      ...(struck.length ? [{ do: "suggest", rows: struck }] : []),
      { do: "rename", name, to },
      { do: "move", rows: vouched, to },
    ];
    const text = isMerge ? `Merged ${name} into ${to}` : `Renamed ${name} to ${to}`;
    const saved = await save(() => edit(steps, { text, seen: own.version }));
    if (!saved) setAttempt(attempt + 1);
    else if (currentRoute().subject === name) go("class", saved.name ?? to, { replace: true });
  });

  function effect() {
    if (chosen?.name === junk.name)
      return "Junk is not a class. Open this class, select all, and press X.";
    if (!isValid || !own) return merging ? "Choose the class to merge it into." : "Type a name.";
    const size = count(own.confirmed + own.open.length - struck.length, "image");
    return [
      isMerge ? `Merges ${size} into ${chosen.name}.` : `Gives ${size} the name ${chosen.name}.`,
      vouched.length > 0 && `Confirms ${count(vouched.length, "image")}.`,
      struck.length > 0 && `Moves ${count(struck.length, "image")} out, to a new novel class.`,
    ]
      .filter(Boolean)
      .join(" ");
  }

  const title = merging ? `Merge ${name} into` : `${isNovel ? "Name" : "Rename"} ${name}`;
  return html`<${Dialog} title=${title} kind="wide" onSubmit=${submit}>
    ${field}
    <div class="sides">
      <section aria-label=${name}>
        <h3><${Name} text=${name} /></h3>
        ${!own && html`<${Busy}>${error}<//>`}
        ${
          own &&
          (samples.length
            ? html`<${Samples} rows=${samples} struck=${struck} onToggle=${toggle} />`
            : html`<${Samples} rows=${own.typical} />`)
        }
      </section>
      ${
        isMerge
          ? html`<${Target} name=${chosen.name} />`
          : html`<p class="hint nothing">A class that you choose above is shown here.</p>`
      }
      ${
        own?.open.length > 0 &&
        html`<${Checkbox} checked=${all} onChange=${setAll}>
          Confirm all ${count(own.open.length - struck.length, "suggestion")}
        <//>`
      }
      ${samples.length > 0 && html`<p class="hint">Click any on the left that do not belong.</p>`}
    </div>
    ${failure}
    <${Footer}
      action=${isMerge || merging ? "Merge" : isNovel ? "Name" : "Rename"}
      disabled=${!isValid}
      warning=${
        isValid &&
        own?.confirmed > 0 &&
        `${count(own.confirmed, "label")} of yours will read ${chosen.name}.`
      }
    >
      ${effect()}
    <//>
  <//>`;
}

function Target({ name }) {
  const { answer } = useAnswer("class", { name });
  return html`<section aria-label=${name}>
    <h3><${Name} text=${name} /></h3>
    ${answer?.name === name && html`<${Samples} rows=${answer.typical} />`}
  </section>`;
}
