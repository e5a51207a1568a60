// Small parts that several views use.

import { number } from "./format.js";
import { state } from "./store.js";
import { html, useLayoutEffect, useRef } from "./vendor/htm-preact.js";

const ICONS = {
  overview: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
  images: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9.5h.01",
  question:
    "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM9.5 9.5a2.5 2.5 0 1 1 3.6 2.2c-.7.4-1.1.9-1.1 1.8M12 16.7h.01",
  moved: "M4 8h15l-4-4M20 16H5l4 4",
  junk: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  search: "M11 17a6 6 0 1 0 0-12 6 6 0 0 0 0 12zM20 20l-4.5-4.5",
  undo: "M9 5L4 10l5 5M4 10h10a5 5 0 0 1 0 10h-3",
  redo: "M15 5l5 5-5 5M20 10H10a5 5 0 0 0 0 10h3",
  regroup: "M20 4v5h-5M4 20v-5h5M19.5 9A8 8 0 0 0 5 8M4.5 15A8 8 0 0 0 19 16",
  folder: "M3 6h6l2 2h10v11H3z",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  theme: "M20 14.5A8 8 0 0 1 9.5 4 8 8 0 1 0 20 14.5z",
  keys: "M3 6h18v12H3zM7 10h.01M11 10h.01M15 10h2M8 14h8",
  info: "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM12 11v5M12 7.7h.01",
  history: "M12 21a9 9 0 1 0 0-18 9 9 0 0 0 0 18zM12 7v5l3.5 2",
  suspect: "M12 4l9 16H3zM12 10v4M12 17h.01",
  copies: "M9 9h11v11H9zM5 15H4V4h11v1",
  expand: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICONS[name]} /></svg>`;

/** A click leaves the focus where it was, so Enter and Space go on acting on the images. */
export const keepFocus = (event) => event.preventDefault();

/** `shortcut` is shown on the button. A button without text is labelled by its `title`. */
export const Button = ({ icon, shortcut, kind = "", children, ...rest }) =>
  html`<button
    type="button"
    class="button ${kind} ${children ? "" : "bare"}"
    aria-label=${children ? undefined : rest.title}
    onMouseDown=${keepFocus}
    ...${rest}
  >
    ${icon && html`<${Icon} name=${icon} />`}${children}
    ${shortcut && html`<kbd aria-hidden="true">${shortcut}</kbd>`}
  </button>`;

/** One of several `options`, given as { value: text }. */
export const Choice = ({ title, options, value, onChange }) =>
  html`<div class="choice" role="group" aria-label=${title} title=${title}>
    ${Object.entries(options).map(
      ([option, text]) =>
        html`<button
          type="button"
          aria-pressed=${option === value ? "true" : "false"}
          onMouseDown=${keepFocus}
          onClick=${() => onChange(option)}
        >
          ${text}
        </button>`,
    )}
  </div>`;

const KEPT_ENDING = 7;

/**
 * A name on one line. If it is too long it loses its middle, since related classes often differ
 * only at the end. Other scripts, whose letters may join or combine, lose their end.
 */
export function Name({ text }) {
  if (!/^[ -~]{14,}$/.test(text)) return html`<span class="name">${text}</span>`;
  const [start, end] = [text.slice(0, -KEPT_ENDING), text.slice(-KEPT_ENDING)];
  return html`<span class="name ended"><span>${start}</span><span>${end}</span></span>`;
}

/** A message, with the parts between backticks shown as code. */
export const Message = ({ text }) =>
  text.split("`").map((part, place) => (place % 2 ? html`<code>${part}</code>` : part));

/** A tick on a confirmed image, or a bin on a junk image. */
export function Badge({ label, confirmed }) {
  const isJunk = label === state.discovery.junk.name;
  const [kind, icon] = isJunk ? ["junk", "junk"] : ["confirmed", "check"];
  return confirmed && html`<span class="badge ${kind}"><${Icon} name=${icon} /></span>`;
}

export const Meter = ({ done, total }) =>
  html`<progress value=${done} max=${total || 1} title="${number(done)} of ${number(total)}" />`;

export const Spinner = () => html`<span class="spinner" role="img" aria-label="Working" />`;

export const Busy = ({ children }) => html`<div class="empty busy"><${Spinner} />${children}</div>`;

export const Empty = ({ icon, title, children }) =>
  html`<div class="empty">
    <${Icon} name=${icon} />
    <h2>${title}</h2>
    <p>${children}</p>
  </div>`;

/** A view that scrolls. It saves its scroll position in `place`, and restores it from there. */
export function Page({ place, element, children }) {
  const own = useRef();
  const page = element ?? own;
  useLayoutEffect(() => void (page.current.scrollTop = place.scrolled ?? 0), []);
  const onScroll = ({ target }) => (place.scrolled = target.scrollTop);
  return html`<div class="page" ref=${page} onScroll=${onScroll}>${children}</div>`;
}
