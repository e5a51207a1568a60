// Which images of a list are selected, and where the keyboard's cursor is.

import { useState } from "../vendor/htm-preact.js";
import { membership } from "./listing.js";

const nothing = () => ({
  chosen: new Set(),
  base: new Set(),
  cursor: null,
  anchor: null,
  isAimed: false,
});

/**
 * `chosen` holds rows. `cursor` and other places are indices into `rows`. The cursor `isAimed`
 * if the user has put it there. The grid keeps `inView`, the first and the last visible place.
 */
export function useSelection(rows, visit) {
  const [, redraw] = useState();
  const now = (visit.selection ??= { ...nothing(), rows: [], moves: 0, inView: [0, 0] });
  if (rows && now.rows !== rows) Object.assign(now, carriedOver(now, rows));

  const set = (changes) => redraw({ ...Object.assign(now, changes) });
  const within = (place) => Math.max(0, Math.min(place, now.rows.length - 1));
  const cursorAt = (place) => ({ cursor: within(place), moves: now.moves + 1 });
  const isVisible = () =>
    now.cursor !== null && now.cursor >= now.inView[0] && now.cursor <= now.inView[1];

  return Object.assign(now, {
    isVisible,

    /** Where a key starts from. A cursor that has been scrolled away does not count. */
    here: () => (isVisible() ? now.cursor : within(now.inView[0])),

    /** What an action applies to: the selection, or else the image that the user has gone to. */
    targets() {
      if (!rows) return [];
      if (now.chosen.size) return [...now.chosen];
      return now.isAimed && isVisible() ? [rows[now.cursor]] : [];
    },

    moveTo(place, isAimed = true) {
      if (!now.rows.length) return;
      set({ ...cursorAt(place), anchor: within(place), base: now.chosen, isAimed });
    },

    toggle(place) {
      const chosen = new Set(now.chosen);
      if (!chosen.delete(now.rows[place])) chosen.add(now.rows[place]);
      set({ chosen, base: chosen, cursor: place, anchor: place, isAimed: false });
    },

    /** Selects from the anchor to `place`, as well as what was selected when the anchor was set. */
    extendTo(place, anchor = now.anchor ?? place, base = now.base) {
      const ends = [anchor, within(place)];
      const range = now.rows.slice(Math.min(...ends), Math.max(...ends) + 1);
      if (range.length)
        set({ chosen: new Set([...base, ...range]), anchor, base, ...cursorAt(place) });
    },

    select: (some) => set({ chosen: new Set(some), base: new Set(some) }),

    clear: () => set(nothing()),
  });
}

/** Deselects images that left the list, so none is edited unseen, and keeps the cursor's image. */
function carriedOver(before, rows) {
  const isListed = membership(rows);
  const chosen = new Set([...before.chosen].filter((row) => isListed[row]));
  const place = rows.indexOf(before.rows[before.cursor]);
  const nearest = place >= 0 ? place : Math.min(before.cursor, rows.length - 1);
  const cursor = before.cursor === null || !rows.length ? null : nearest;
  const isAimed = before.isAimed && place >= 0;
  return { rows, chosen, base: chosen, cursor, anchor: cursor, isAimed };
}
