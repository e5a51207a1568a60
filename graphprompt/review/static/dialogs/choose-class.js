// Choosing a class by its name: to move images to it, or to open it.

import { post } from "../api.js";
import { move } from "../edits.js";
import { count } from "../format.js";
import { currentRoute, go } from "../route.js";
import { closeDialog, state } from "../store.js";
import { html, useEffect, useState } from "../vendor/htm-preact.js";
import { Checkbox, Dialog, Footer } from "./dialog.js";
import { useNameField, useWhenReady } from "./name-field.js";

let last = null; // the class last moved to

/**
 * Until a name is typed, it lists the class last moved to, and then the most similar ones.
 * If the selection mixes suggestions with labelled or junk images, only the suggestions are moved,
 * unless the user ticks a box.
 */
export function MoveImages({ rows, onStart, title = `Move ${count(rows.length, "image")} to` }) {
  const { junk, version } = state.discovery;
  const [seen] = useState(version);
  const [{ nearest = [], labels, error }, setAbout] = useState({});
  useEffect(() => {
    post("selection", { rows }).then(setAbout, ({ message }) => setAbout({ error: message }));
  }, []);
  const { field, chosen } = useNameField({
    likely: labels ? [last, ...nearest].filter((name) => name !== currentRoute().subject) : [],
    presume: true,
    placeholder: "A class, or a new name",
  });
  const [overrule, setOverrule] = useState(false);

  const elsewhere = (labels ?? []).filter(([, label]) => label !== chosen?.name);
  const isMixed = elsewhere.length > 0 && labels.length < rows.length;
  const spared = new Set(isMixed && !overrule ? elsewhere.map(([row]) => row) : []);
  const moved = rows.filter((row) => !spared.has(row));
  const junked = elsewhere.filter(([, label]) => label === junk.name).length;
  const marked = [
    elsewhere.length > junked && `${count(elsewhere.length - junked, "image")} that you labelled`,
    junked > 0 && `${count(junked, "image")} marked as junk`,
  ]
    .filter(Boolean)
    .join(" and ");

  const submit = useWhenReady(labels, () => {
    if (!chosen) return;
    closeDialog();
    last = chosen.name;
    const saving = move(moved, chosen.name, seen);
    onStart?.(saving);
  });

  const target = chosen?.isNew ? `the new class ${chosen.name}` : chosen?.name;
  return html`<${Dialog} title=${title} onSubmit=${submit}>
    ${field}
    ${
      isMixed &&
      html`<${Checkbox} checked=${overrule} onChange=${setOverrule}>Also move ${marked}<//>`
    }
    <${Footer}
      action="Move"
      disabled=${labels && !chosen}
      warning=${marked && (spared.size ? `Leaves ${marked}.` : `This changes ${marked}.`)}
    >
      ${error ?? (chosen && `Labels ${count(moved.length, "image")} as ${target}.`)}
    <//>
  <//>`;
}

export function GoToClass() {
  const { classes, junk } = state.discovery;

  function open(name) {
    closeDialog();
    go("class", name);
  }

  const { field, chosen } = useNameField({
    classes: [...classes, junk],
    onlyKnown: true,
    presume: true,
    placeholder: "A class",
    onClick: open,
  });
  return html`<${Dialog} title="Open a class" onSubmit=${() => chosen && open(chosen.name)}>
    ${field}
    <${Footer} action="Open" disabled=${!chosen} />
  <//>`;
}
