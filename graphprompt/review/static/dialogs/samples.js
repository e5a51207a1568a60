// The typical images that naming a group confirms. Regrouping learns the name from them.

import { Badge, keepFocus } from "../controls.js";
import { Picture } from "../picture.js";
import { html, useState } from "../vendor/htm-preact.js";

/** The rows that the user has struck out, and a function that strikes or restores one. */
export function useStruck() {
  const [struck, setStruck] = useState([]);
  const toggle = (row) =>
    setStruck(struck.includes(row) ? struck.filter((other) => other !== row) : [...struck, row]);
  return [struck, toggle];
}

/** Without `onToggle` the images are only shown. */
export const Samples = ({ rows, struck, onToggle }) =>
  html`<div class="samples">
    ${rows.map((row) => {
      const picture = html`<${Picture} row=${row} width=${90} />`;
      if (!onToggle) return html`<div key=${row} class="square">${picture}</div>`;
      const kept = !struck.includes(row);
      return html`<button
        key=${row}
        type="button"
        class="square"
        aria-label="Image ${row} belongs"
        aria-pressed=${kept ? "true" : "false"}
        onMouseDown=${keepFocus}
        onClick=${() => onToggle(row)}
      >
        ${picture}<${Badge} confirmed=${kept} />
      </button>`;
    })}
  </div>`;
