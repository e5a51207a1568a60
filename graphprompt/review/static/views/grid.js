// A grid of any number of images, which renders only the lines that are in view.

import { Badge, Icon, Name } from "../controls.js";
import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { state } from "../store.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../vendor/htm-preact.js";
import { useDetails } from "./listing.js";

const GAP = 8;
const MARGIN = 20;
const CAPTION = 36;
const SPARE_LINES = 1; // drawn above and below the view

/** `caption(details)` gives the lines below each image, if there are to be any. */
export function Grid({ rows, selection, visit, caption, onOpen }) {
  const scroller = useRef();
  const viewport = useViewport(scroller);
  const { width, height, top } = viewport;
  const room = width - 2 * MARGIN + GAP;
  const columns = Math.max(1, Math.round(room / (state.tile + GAP)));
  const side = Math.max(room / columns - GAP, 1);
  const pitch = side + GAP + (caption ? CAPTION : 0);
  viewport.pitch = pitch;
  const lines = Math.ceil(rows.length / columns);
  const topLine = Math.ceil(top / pitch); // the first line that is fully visible
  const first = Math.max(0, topLine - 1 - SPARE_LINES) * columns;
  const last =
    height && Math.min(rows.length, (topLine + Math.ceil(height / pitch) + SPARE_LINES) * columns);
  const details = useDetails(rows, first, last);

  const bottomLine = Math.ceil((top + height) / pitch);
  selection.inView = [Math.round(top / pitch) * columns, bottomLine * columns - 1];

  const isRestored = useRef(false);
  useLayoutEffect(() => {
    if (!width) return;
    const element = scroller.current;
    if (!isRestored.current) element.scrollTop = visit.scrolled ?? 0;
    else if (selection.cursor !== null) {
      const above = Math.floor(selection.cursor / columns) * pitch;
      const least = above + pitch + GAP - height;
      element.scrollTop = Math.min(above, Math.max(element.scrollTop, least));
    }
    isRestored.current = true;
    viewport.measure();
  }, [selection.moves, columns, width > 0]);

  const screenful = Math.max(1, Math.floor(height / pitch)) * columns;
  const steps = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -columns,
    ArrowDown: columns,
    PageUp: -screenful,
    PageDown: screenful,
    Home: -Infinity,
    End: Infinity,
  };
  const after = (step) =>
    selection.here() + (selection.isVisible() || Math.abs(step) > columns ? step : 0);
  const extend = (step) =>
    selection.isVisible()
      ? selection.extendTo(after(step))
      : selection.extendTo(after(step), selection.here(), selection.chosen);
  useKeys(
    Object.fromEntries(
      Object.entries(steps).flatMap(([key, step]) => [
        [key, () => selection.moveTo(after(step))],
        [`Shift+${key}`, () => extend(step)],
      ]),
    ),
  );

  const dragStart = useRef(null);
  function dragOver(place, { buttons }) {
    if (buttons !== 1) dragStart.current = null;
    else if (dragStart.current)
      selection.extendTo(place, dragStart.current.place, dragStart.current.base);
  }

  const tiles = rows.slice(first, last).map((row, offset) => {
    const place = first + offset;
    const [x, y] = [(place % columns) * (side + GAP), Math.floor(place / columns) * pitch];
    return html`<${Tile}
      key=${row}
      row=${row}
      details=${details.get(row)}
      caption=${caption}
      style=${{ left: MARGIN + x, top: GAP + y, width: side }}
      selected=${selection.chosen.has(row)}
      cursor=${selection.cursor === place && (selection.isAimed ? "cursor" : "cursor idle")}
      onClick=${(event) => (event.shiftKey ? selection.extendTo(place) : selection.toggle(place))}
      onPointerDown=${() => (dragStart.current = { place, base: selection.chosen })}
      onPointerEnter=${(event) => dragOver(place, event)}
      onOpen=${() => onOpen(place)}
    />`;
  });

  return html`<div class="grid" ref=${scroller} onScroll=${({ target }) => (visit.scrolled = target.scrollTop)}>
    <div role="listbox" aria-label="Images" aria-multiselectable="true" style=${{ height: lines * pitch + MARGIN }}>
      ${tiles}
    </div>
  </div>`;
}

function Tile({ row, details, caption, style, selected, cursor, onOpen, ...events }) {
  function open(event) {
    event.stopPropagation();
    onOpen();
  }
  const verdict = details?.confirmed ? "confirmed" : "suggested";
  const moved = details?.from ? `\nwas ${details.from}` : "";
  return html`<div
    class="tile ${cursor || ""}"
    role="option"
    aria-selected=${selected ? "true" : "false"}
    title=${details && `${details.path}\n${details.label}, ${verdict}${moved}`}
    data-row=${row}
    style=${style}
    ...${events}
    onDblClick=${onOpen}
  >
    <div class="square">
      <${Picture} row=${row} width=${style.width} alt=${details?.path} />
      <${Badge} ...${details} />
      <span class="badge enlarge" title="Full size (Enter)" onClick=${open}><${Icon} name="expand" /></span>
    </div>
    ${details && caption?.(details).map((line) => html`<small><${Name} text=${line} /></small>`)}
  </div>`;
}

/** An element's size and how far it is scrolled. Scrolling redraws twice for each `pitch` pixels. */
function useViewport(ref) {
  const [, redraw] = useState();
  const viewport = useMemo(() => ({ width: 0, height: 0, top: 0, pitch: 1 }), []);
  useLayoutEffect(() => {
    const element = ref.current;
    const shown = ({ width, height, top, pitch }) =>
      `${width} ${height} ${Math.round((2 * top) / pitch + 0.5)}`;
    function measure() {
      const before = shown(viewport);
      const { clientWidth: width, clientHeight: height, scrollTop: top } = element;
      if (shown(Object.assign(viewport, { width, height, top })) !== before) redraw({});
    }
    viewport.measure = measure;
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    element.addEventListener("scroll", measure, { passive: true });
    return () => observer.disconnect();
  }, []);
  return viewport;
}
