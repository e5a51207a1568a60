// The images most worth labelling, one at a time, each answered with one key.

import { Busy, Button, Empty, Icon, keepFocus, Name } from "../controls.js";
import { MoveImages } from "../dialogs/choose-class.js";
import { markAsJunk, move } from "../edits.js";
import { count } from "../format.js";
import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { go } from "../route.js";
import { openDialog, state } from "../store.js";
import { regroup, useAnswer } from "../sync.js";
import { html, useMemo, useState } from "../vendor/htm-preact.js";

const skipped = []; // for as long as the page is open

/** Questions come in rounds, and each round is chosen in the light of the answers so far. */
export function Questions() {
  const [round, setRound] = useState({ number: 0, skip: [...skipped] });
  const { answer, query, error } = useAnswer("questions", {
    skip: round.skip,
    round: round.number,
  });
  if (error && !answer) return html`<${Empty} icon="info" title="No questions">${error}<//>`;
  if (query?.round !== round.number) return html`<${Busy}>Choosing the most useful questions…<//>`;
  if (!answer.rows.length) {
    return html`<${Empty} icon="check" title="No questions are left">
      Every image is confirmed or skipped.
    <//>`;
  }
  const next = () => setRound({ number: round.number + 1, skip: [...skipped] });
  return html`<${Round} key=${round.number} rows=${answer.rows} onNext=${next} />`;
}

/** Shows the first image that is neither confirmed nor skipped, so undo brings a question back. */
function Round({ rows, onNext }) {
  const [, redraw] = useState();
  const open = rows.filter((row) => !skipped.includes(row));
  const { answer, error } = useAnswer("question", { row: open }, state.discovery.version);
  const isOver = answer?.image === null;
  useKeys({ Enter: isOver && onNext });

  if (isOver) {
    return html`<${Empty} icon="check" title="${count(open.length, "question")} answered">
      Regroup spreads your answers to the images that are like these.
      <span class="buttons">
        <${Button} shortcut="R" onClick=${regroup}>Regroup<//>
        <${Button} kind="primary" shortcut="Enter" onClick=${onNext}>More questions<//>
      </span>
    <//>`;
  }
  if (!answer) return html`<${Busy}>${error}<//>`;
  const { row } = answer.image;
  // While the next question loads, a second key must not answer the last one again.
  const isCurrent = () =>
    !state.saving && answer.version === state.discovery.version && !skipped.includes(row);
  return html`<${Question}
    ...${answer}
    isCurrent=${isCurrent}
    place="Question ${rows.indexOf(row) + 1} of ${rows.length}"
    onSkip=${() => redraw(skipped.push(row))}
  />`;
}

/** Lets a long name wrap after an underscore, as it would after a space. */
const breakable = (name) => name.split(/(?<=_)/).map((word) => html`${word}<wbr />`);

function Question({ image, neighbours, names, isCurrent, place, onSkip }) {
  const rows = [image.row];
  const once = (act) => () => isCurrent() && act();
  const keys = {
    ...Object.fromEntries(names.map((name, index) => [index + 1, once(() => move(rows, name))])),
    m: once(() => openDialog(MoveImages, { rows, title: "What is this?" })),
    x: once(() => markAsJunk(rows)),
    s: once(onSkip),
    l: () => go("like", image.row),
  };
  useKeys({ ...keys, n: keys.m, ArrowRight: keys.s });
  const { classes } = state.discovery;
  const isNew = image.novel && neighbours.every(({ novel }) => novel);
  const examples = useMemo(
    () => new Map(classes.map(({ name, typical }) => [name, typical])),
    [classes],
  );

  return html`<div class="question" data-row=${image.row}>
    <header class="heading">
      <h1>What is this?</h1>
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
            onClick=${keys[index + 1]}
          >
            <kbd>${index + 1}</kbd><span class="name">${breakable(name)}</span>
            ${examples
              .get(name)
              ?.slice(0, 4)
              .map((row) => html`<${Picture} key=${row} row=${row} width=${56} />`)}
          </button>`,
      )}
      <div class="buttons">
        <${Button} kind=${isNew ? "primary" : ""} shortcut="N" onClick=${keys.m}>Another name…<//>
        <${Button} shortcut="X" onClick=${keys.x}>Junk<//>
        <${Button} shortcut="S" onClick=${keys.s}>Skip<//>
      </div>
      ${isNew && html`<p class="hint">It may be of a class that has no name yet.</p>`}
    </div>
    <section class="neighbours" aria-label="Nearest images">
      <h2>Nearest images</h2>
      <div>
        ${neighbours.map(
          ({ row, path, label, confirmed }) =>
            html`<div key=${row} title="${path}\n${label}">
              <div class="square">
                <${Picture} row=${row} width=${110} alt=${path} />
                ${confirmed && html`<span class="badge confirmed"><${Icon} name="check" /></span>`}
              </div>
              <small><${Name} text=${label} /></small>
            </div>`,
        )}
      </div>
    </section>
  </div>`;
}
