// The labels that look wrong, the likeliest first, each kept or changed with one key.

import { Busy, Empty } from "../controls.js";
import { keep, move } from "../edits.js";
import { number } from "../format.js";
import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { html, useState } from "../vendor/htm-preact.js";
import { BackToSkipped, Question } from "./question.js";

export function Suspects({ visit }) {
  const skipped = (visit.skipped ??= []);
  const [, redraw] = useState();
  const onSkip = () => redraw({});
  const { answer, error } = useAnswer("suspect", { skip: [...skipped] }, state.discovery.version);
  if (!answer) return html`<${Busy}>${error}<//>`;
  if (!answer.image) {
    return html`<${Empty} icon="check" title="No suspect labels are left">
      Each regrouping checks your labels against the most similar images.
      <span class="buttons"><${BackToSkipped} ...${{ skipped, onSkip }} /></span>
    <//>`;
  }
  const { row, label } = answer.image;
  const [likeliest] = answer.names;
  const own = [
    { key: "k", text: "Keep the label", run: () => keep([row]) },
    likeliest && { key: "c", text: "Change it", kind: "primary", run: () => move([row], likeliest) },
  ];
  return html`<${Question}
    ...${{ answer, skipped, onSkip }}
    title="Labelled ${label}${likeliest ? `, looks like ${likeliest}` : ""}"
    place="${number(answer.left)} left"
    own=${own.filter(Boolean)}
  />`;
}
