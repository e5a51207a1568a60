// The images most worth labelling, one at a time, each answered with one key.

import { get } from "../api.js";
import { Busy, Button, Empty } from "../controls.js";
import { NameClass } from "../dialogs/name-class.js";
import { count } from "../format.js";
import { useKeys } from "../keys.js";
import { openDialog, state } from "../store.js";
import { regroup, useAnswer } from "../sync.js";
import { html, useEffect, useState } from "../vendor/htm-preact.js";
import { BackToSkipped, Question } from "./question.js";

// The current round of questions survives a visit to other views, and ends with a new result.
let round = {};

/** Questions come in rounds, and each round is chosen in the light of the answers so far. */
export function Questions() {
  const { result } = state.discovery;
  const [, setCount] = useState(0);
  const redraw = () => setCount((drawn) => drawn + 1);
  if (round.result !== result) round = { result, skipped: [] };
  const own = round;
  useEffect(() => {
    if (own.rows) return;
    get("questions", { skip: own.skipped })
      .then(({ rows }) => Object.assign(own, { rows, error: null }))
      .catch(({ message }) => (own.error = message))
      .then(redraw);
  }, [own]);

  if (own.error) return html`<${Empty} icon="info" title="No questions">${own.error}<//>`;
  if (!own.rows) return html`<${Busy}>Choosing the most useful questions…<//>`;
  const next = () => redraw((round = { result, skipped: own.skipped, earlier: asked(own) }));
  return html`<${Round} key=${own.rows} ...${own} all=${asked(own)} onSkip=${redraw} onNext=${next} />`;
}

/** The rows of the earlier rounds, to which Back and undo can return, and of this one. */
const asked = ({ earlier = [], rows }) => [...new Set([...earlier, ...rows])];

/** Shows the first image that is neither answered nor skipped, so undo brings a question back. */
function Round({ rows, all, skipped, onSkip, onNext }) {
  const open = all.filter((row) => !skipped.includes(row));
  const { answer, error } = useAnswer("question", { row: open }, state.discovery.version);
  const isOver = answer?.image === null;
  useKeys({ Enter: isOver && onNext });

  if (isOver) {
    const title = rows.length ? "This round is done" : "No questions are left";
    return html`<${Empty} icon="check" title=${title}>
      Regroup spreads your answers to similar images, and finds new questions.
      <span class="buttons">
        <${BackToSkipped} ...${{ skipped, onSkip }} />
        <${Button} shortcut="R" onClick=${regroup}>Regroup<//>
        <${Button} kind="primary" shortcut="Enter" onClick=${onNext}>More questions<//>
      </span>
    <//>`;
  }
  if (!answer) return html`<${Busy}>${error}<//>`;
  const { row, label, novel } = answer.image;
  const size = state.discovery.classes.find(({ name }) => name === label)?.size ?? 1;
  const isNew = novel && answer.neighbours.every((near) => near.novel);
  const whole = {
    key: "w",
    text: `Name the whole cluster of ${count(size, "image")}…`,
    kind: isNew ? "primary" : "",
    run: () => openDialog(NameClass, { name: label }),
  };
  return html`<${Question}
    ...${{ answer, skipped, onSkip }}
    title="What is this?"
    place=${rows.includes(row) ? `Question ${rows.indexOf(row) + 1} of ${rows.length}` : "An earlier question"}
    own=${novel ? [whole] : []}
    hint=${isNew && "It may be of a class that has no name yet."}
  />`;
}
