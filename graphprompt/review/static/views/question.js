// One image at full size, with its neighbours and the names that it might have.

import { Badge, Button, keepFocus, Name } from "../controls.js";
import { MoveImages } from "../dialogs/choose-class.js";
import { markAsJunk, move } from "../edits.js";
import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { go } from "../route.js";
import { openDialog, state } from "../store.js";
import { html, useMemo } from "../vendor/htm-preact.js";

/** Lets a long name wrap after an underscore, as it would after a space. */
const breakable = (name) => name.split(/(?<=_)/).map((word) => html`${word}<wbr />`);

/**
 * `skipped` lists the rows that the user has skipped, and `onSkip` is called when it changes.
 * `own` holds the calling view's extra answers, each { key, text, run, kind }.
 */
export function Question({ title, place, answer, skipped, onSkip, own = [], hint }) {
  const { image, neighbours, names, version } = answer;
  const rows = [image.row];
  // While the next question loads, a second key must not answer the last one again.
  const once = (act) => () =>
    !state.saving && version === state.discovery.version && !skipped.includes(image.row) && act();
  const keys = {
    ...Object.fromEntries(names.map((name, index) => [index + 1, once(() => move(rows, name))])),
    ...Object.fromEntries(own.map(({ key, run }) => [key, once(run)])),
    m: once(() => openDialog(MoveImages, { rows, title: "What is this?" })),
    x: once(() => markAsJunk(rows)),
    s: once(() => onSkip(skipped.push(image.row))),
    b: () => onSkip(skipped.pop()),
    l: () => go("like", image.row),
  };
  useKeys({ ...keys, n: keys.m, ArrowRight: keys.s, ArrowLeft: keys.b });
  const { classes } = state.discovery;
  const examples = useMemo(
    () => new Map(classes.map(({ name, typical }) => [name, typical])),
    [classes],
  );

  return html`<div class="question" data-row=${image.row}>
    <header class="heading">
      <h1 class="name" title=${title}>${title}</h1>
      <p>${place}</p>
    </header>
    <figure>
      <div><${Picture} row=${image.row} width=${Infinity} alt=${image.path} /></div>
      <figcaption class="name" title=${image.path}>${image.path}, now in ${image.label}</figcaption>
    </figure>
    <div class="answers">
      ${names.map(
        (name, index) =>
          html`<button
            type="button"
            class="answer"
            title=${name}
            onMouseDown=${keepFocus}
            onClick=${({ detail }) => detail < 2 && keys[index + 1]()}
          >
            <kbd>${index + 1}</kbd><span class="name">${breakable(name)}</span>
            ${examples
              .get(name)
              ?.slice(0, 4)
              .map((row) => html`<${Picture} key=${row} row=${row} width=${56} />`)}
          </button>`,
      )}
      <div class="buttons">
        ${own.map(
          ({ key, text, kind }) =>
            html`<${Button} kind=${kind} shortcut=${key.toUpperCase()} onClick=${keys[key]}>${text}<//>`,
        )}
        <${Button} shortcut="N" onClick=${keys.m}>Another name…<//>
        <${Button} shortcut="X" onClick=${keys.x}>Junk<//>
        <${Button} shortcut="S" onClick=${keys.s}>Skip<//>
        ${skipped.length > 0 && html`<${Button} shortcut="B" onClick=${keys.b}>Back<//>`}
      </div>
      ${hint && html`<p class="hint">${hint}</p>`}
    </div>
    <section class="neighbours" aria-label="Nearest images">
      <h2>Nearest images</h2>
      <div>
        ${neighbours.map(
          (near) =>
            html`<div key=${near.row} title="${near.path}\n${near.label}">
              <div class="square">
                <${Picture} row=${near.row} width=${110} alt=${near.path} /><${Badge} ...${near} />
              </div>
              <small><${Name} text=${near.label} /></small>
            </div>`,
        )}
      </div>
    </section>
  </div>`;
}

/** At the end of a list, goes back to the image that was skipped last. */
export function BackToSkipped({ skipped, onSkip }) {
  const back = () => onSkip(skipped.pop());
  useKeys({ b: back, ArrowLeft: back });
  return skipped.length > 0 && html`<${Button} shortcut="B" onClick=${back}>Back to a skipped one<//>`;
}
