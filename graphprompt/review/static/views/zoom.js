// A picture that zooms about the pointer, and can then be dragged.

import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { html, useRef, useState } from "../vendor/htm-preact.js";

const NEAR = 3;
const MOST = 16;
const STEP = 1.5;
const SLIP = 4; // pixels that the pointer may move before a click becomes a drag

export function Zoomable({ row, alt }) {
  const frame = useRef();
  const dragged = useRef(0);
  const [{ scale, x, y }, setView] = useState({ scale: 1, x: 0, y: 0 });

  /** Keeps the picture over all of the frame. */
  function show(scale, x, y) {
    const { width, height } = frame.current.getBoundingClientRect();
    const within = (shift, side) => Math.min(0, Math.max(shift, side * (1 - scale)));
    setView({ scale, x: within(x, width), y: within(y, height) });
  }

  function zoom(wanted, { clientX, clientY } = {}) {
    const { left, top, width, height } = frame.current.getBoundingClientRect();
    const [atX, atY] = clientX ? [clientX - left, clientY - top] : [width / 2, height / 2];
    const factor = Math.max(1, Math.min(wanted, MOST)) / scale;
    show(scale * factor, atX - (atX - x) * factor, atY - (atY - y) * factor);
  }

  const toggle = (event) => zoom(scale > 1.01 ? 1 : NEAR, event);
  useKeys({
    z: toggle,
    "+": () => zoom(scale * STEP),
    "=": () => zoom(scale * STEP),
    "-": () => zoom(scale / STEP),
  });

  function onPointerMove({ buttons, movementX, movementY }) {
    if (buttons !== 1) return;
    dragged.current += Math.abs(movementX) + Math.abs(movementY);
    show(scale, x + movementX, y + movementY);
  }

  function onWheel(event) {
    event.preventDefault();
    zoom(scale * STEP ** -Math.max(-1, Math.min(event.deltaY / 100, 1)), event);
  }

  return html`<div
    class="zoom ${scale > 1.01 ? "near" : ""}"
    ref=${frame}
    onPointerDown=${() => (dragged.current = 0)}
    onPointerMove=${onPointerMove}
    onClick=${(event) => event.detail < 2 && dragged.current < SLIP && toggle(event)}
    onWheel=${onWheel}
  >
    <div style=${{ transform: `translate(${x}px, ${y}px) scale(${scale})` }}>
      <${Picture} row=${row} width=${Infinity} alt=${alt} />
    </div>
  </div>`;
}
