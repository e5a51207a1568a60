// Splitting a class in two where its images differ most. The left half stays the class.

import { Badge, Busy, Button, keepFocus } from "../controls.js";
import { edit } from "../edits.js";
import { count, number } from "../format.js";
import { Picture } from "../picture.js";
import { currentRoute, go } from "../route.js";
import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useMemo, useState } from "../vendor/htm-preact.js";
import { Dialog, Footer, useSaving } from "./dialog.js";
import { classNamed, cleanName } from "./name-field.js";

const CONFIRMED = 12; // images to confirm in each half, so that regrouping keeps them apart
const PAGE = 48;

export function SplitClass({ name }) {
  const { answer, error } = useAnswer("halves", { name });
  const title = `Split ${name}`;
  if (answer?.halves.length === 2) return html`<${Halves} ...${{ name, title, ...answer }} />`;
  return html`<${Dialog} title=${title} kind="wide">
    ${answer ? html`<p>The images of this class are too similar to split.</p>` : html`<${Busy}>${error}<//>`}
  <//>`;
}

function Halves({ name, title, halves, confirmed, version }) {
  const labelled = useMemo(() => new Set(confirmed), []);
  // Labelled images stay in their class until the user moves them.
  const strays = useMemo(() => halves[1].filter((row) => labelled.has(row)), []);
  const [sides, setSides] = useState(() => [
    [...halves[0].slice(0, CONFIRMED), ...strays, ...halves[0].slice(CONFIRMED)],
    halves[1].filter((row) => !labelled.has(row)),
  ]);
  const [typed, setTyped] = useState(["", ""]);
  const [save, failure] = useSaving();

  const defaults = [name, state.discovery.unusedName];
  const texts = typed.map((text, side) => cleanName(text) || defaults[side]);
  const known = texts.map((text) => classNamed(text));
  const names = texts.map((text, side) => known[side]?.name ?? text);
  const isJunk = names.includes(state.discovery.junk.name);
  const isReady = !isJunk && names[0] !== names[1] && sides.every((rows) => rows.length);
  const vouched = sides.map((rows) => rows.filter((row) => !labelled.has(row)).slice(0, CONFIRMED));
  const [staying, leaving] = sides.map((rows) => rows.filter((row) => labelled.has(row)));
  const left = new Set(sides[0]);
  const unmoved = strays.filter((row) => left.has(row));

  function send(rows, to) {
    const sent = new Set(rows);
    const rest = sides.map((side) => side.filter((row) => !sent.has(row)));
    setSides(rest.with(to, [...rows, ...rest[to]]));
  }

  async function split() {
    if (!isReady) return;
    const steps = [
      { do: "rename", name, to: names[0] },
      { do: "move", rows: vouched[0], to: names[0] },
      { do: "suggest", rows: sides[1], to: names[1] },
      { do: "move", rows: [...vouched[1], ...leaving], to: names[1] },
    ];
    const text = `Split ${name} into ${names.join(" and ")}`;
    const saved = await save(() => edit(steps, { text, seen: version }));
    if (saved && currentRoute().subject === name && !names.includes(name)) {
      go("class", names[0], { replace: true });
    }
  }

  const changed = [names[0] !== name && staying, names[1] !== name && leaving];
  const warning = changed
    .map((rows, side) => rows.length && `${count(rows.length, "label")} of yours will read ${names[side]}.`)
    .filter(Boolean)
    .join(" ");
  const fate = (side) =>
    names[side] === name
      ? `${number(sides[side].length)} stay in ${name}`
      : `${number(sides[side].length)} ${known[side] ? "join" : "become"} ${names[side]}`;

  return html`<${Dialog} title=${title} kind="wide" onSubmit=${split}>
    <div class="sides">
      ${sides.map(
        (rows, side) =>
          html`<label>
            <small>A name for ${count(rows.length, "image")}</small>
            <input
              type="text"
              list="classes"
              maxlength="200"
              placeholder=${defaults[side]}
              onInput=${({ target }) => setTyped(typed.with(side, target.value))}
            />
          </label>`,
      )}
      ${sides.map(
        (rows, side) =>
          html`<${Half} rows=${rows} labelled=${labelled} onClick=${(row) => send([row], 1 - side)} />`,
      )}
      <p class="hint">Click an image to move it to the other half.</p>
      ${
        unmoved.length > 0 &&
        html`<${Button} onClick=${() => send(unmoved, 1)}>
          Also move ${count(unmoved.length, "labelled image")} like these
        <//>`
      }
    </div>
    <datalist id="classes">${state.discovery.classes.map((entry) => html`<option value=${entry.name} />`)}</datalist>
    ${failure}
    <${Footer} action="Split" disabled=${!isReady} warning=${isReady && warning}>
      ${
        isReady
          ? `${fate(0)}, and ${fate(1)}. Confirms the first ${CONFIRMED} suggestions of each half.`
          : "Each half needs some images, and a class name of its own."
      }
      ${isReady && !warning && labelled.size > 0 && " Your labels stay as they are."}
    <//>
  <//>`;
}

function Half({ rows, labelled, onClick }) {
  const [shown, show] = useState(PAGE);
  return html`<div class="half">
    <div class="samples">
      ${rows.slice(0, shown).map(
        (row) =>
          html`<button
            key=${row}
            type="button"
            class="square"
            tabindex="-1"
            data-row=${row}
            aria-label="Move image ${row} to the other half"
            onMouseDown=${keepFocus}
            onClick=${({ detail }) => detail < 2 && onClick(row)}
          >
            <${Picture} row=${row} width=${90} /><${Badge} confirmed=${labelled.has(row)} />
          </button>`,
      )}
    </div>
    ${rows.length > shown && html`<${Button} onClick=${() => show(shown * 2)}>Show more<//>`}
  </div>`;
}
