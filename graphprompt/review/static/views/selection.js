// Which images of a list are selected, and where the keyboard's cursor is.

import { useMemo, useState } from "../vendor/htm-preact.js";

const nothing = () => ({ chosen: new Set(), base: new Set(), cursor: null, anchor: 0 });

/** `chosen` holds rows. `cursor` and other places are indices into `rows`. */
export function useSelection(rows) {
  const [, redraw] = useState();
  const now = useMemo(() => ({ ...nothing(), rows, moves: 0 }), []);
  if (now.rows !== rows) Object.assign(now, carriedOver(now, rows));

  const set = (changes) => redraw({ ...Object.assign(now, changes) });
  const within = (place) => Math.max(0, Math.min(place, rows.length - 1));
  const cursorAt = (place) => ({ cursor: within(place), moves: now.moves + 1 });

  return Object.assign(now, {
    /** What an action applies to: the selection, or else the image under the cursor. */
    targets: () =>
      now.chosen.size ? [...now.chosen] : now.cursor === null ? [] : [rows[now.cursor]],

    moveTo: (place) =>
      rows.length && set({ ...cursorAt(place), anchor: within(place), base: now.chosen }),

    toggle(place) {
      const chosen = new Set(now.chosen);
      if (!chosen.delete(rows[place])) chosen.add(rows[place]);
      set({ chosen, base: chosen, cursor: place, anchor: place });
    },

    /** Selects from the anchor to `place`, as well as what was selected when the anchor was set. */
    extendTo(place, anchor = now.anchor, base = now.base) {
      const ends = [anchor, within(place)];
      const range = rows.slice(Math.min(...ends), Math.max(...ends) + 1);
      if (range.length)
        set({ chosen: new Set([...base, ...range]), anchor, base, ...cursorAt(place) });
    },

    select: (some) => set({ chosen: new Set(some), base: new Set(some) }),

    clear: () => set(nothing()),
  });
}

/** An image that has left the list must not be edited unseen. The cursor stays on its image. */
function carriedOver(before, rows) {
  const places = new Map(
    before.cursor === null && !before.chosen.size ? [] : rows.map((row, place) => [row, place]),
  );
  const chosen = new Set([...before.chosen].filter((row) => places.has(row)));
  const cursor =
    before.cursor === null || !rows.length
      ? null
      : (places.get(before.rows[before.cursor]) ?? Math.min(before.cursor, rows.length - 1));
  return { rows, chosen, base: chosen, cursor, anchor: cursor ?? 0 };
}
