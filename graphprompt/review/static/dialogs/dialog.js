// The frame of every dialog.

import { Button } from "../controls.js";
import { closeDialog } from "../store.js";
import { html, useLayoutEffect, useRef } from "../vendor/htm-preact.js";

/** Esc, or a click beside it, closes it. Enter in a field calls `onSubmit`. */
export function Dialog({ title, kind = "", onSubmit, children }) {
  const dialog = useRef();
  useLayoutEffect(() => {
    const element = dialog.current;
    element.showModal();
    (element.querySelector("input") ?? element).focus();
    return () => element.close(); // gives the focus back
  }, []);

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
    onMouseDown=${({ target }) => target === dialog.current && closeDialog()}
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
