// The frame of every dialog.

import { Button, Message } from "../controls.js";
import { closeDialog, state } from "../store.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";

/** Esc, or a click beside it, closes it. Enter in a field calls `onSubmit`. */
export function Dialog({ title, kind = "", onSubmit, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    const first = element.querySelector("input[type=text], [type=submit]") ?? element;
    first.focus();
    first.select?.();
    return () => element.close(); // gives the focus back
  }, []);

  // The second click of a double-click that opened it must not land on whatever has appeared.
  const hasBeenClicked = useRef(false);
  function dropStrayClick(event) {
    hasBeenClicked.current ||= event.detail < 2;
    if (hasBeenClicked.current) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }

  function submit(event) {
    event.preventDefault();
    onSubmit?.();
  }

  return html`<dialog
    ref=${dialog}
    class=${kind}
    aria-label=${title}
    tabindex="-1"
    onCancel=${closeDialog}
    onMouseDownCapture=${dropStrayClick}
    onClickCapture=${dropStrayClick}
    onMouseDown=${({ target, detail }) => target === dialog.current && detail < 2 && closeDialog()}
  >
    <form onSubmit=${submit}>
      <header>
        <h2 class="name">${title}</h2>
        <${Button} kind="quiet" icon="close" title="Close" tabindex="-1" onClick=${closeDialog} />
      </header>
      ${children}
    </form>
  </dialog>`;
}

export const Checkbox = ({ checked, onChange, children }) =>
  html`<label class="checkbox">
    <input type="checkbox" checked=${checked} onChange=${({ target }) => onChange(target.checked)} />
    <span>${children}</span>
  </label>`;

/** Says what the button will change. `warning` says how that affects the user's own labels. */
export const Footer = ({ action, disabled, warning, children }) =>
  html`<footer>
    <p class="effect" role="status">${children} ${warning && html`<b>${warning}</b>`}</p>
    <${Button} type="submit" kind="primary" shortcut="Enter" disabled=${disabled}>${action}<//>
  </footer>`;

/**
 * Returns `save(work)`, which closes the dialog if `work` succeeds, and any error to show.
 * What was typed stays after a failure, and a second Enter saves nothing twice.
 */
export function useSaving() {
  const isSaving = useRef(false);
  const [failure, setFailure] = useState(null);
  async function save(work) {
    if (isSaving.current) return;
    isSaving.current = true;
    const saved = await work();
    isSaving.current = false;
    if (saved) closeDialog();
    else setFailure(state.unsaved);
    return saved;
  }
  return [save, failure && html`<p class="outcome bad" role="alert"><${Message} text=${failure} /></p>`];
}
