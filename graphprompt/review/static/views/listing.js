// The images that a gallery lists, and the details of those that are in view.

import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { useMemo } from "../vendor/htm-preact.js";

const DETAILS_PAGE = 64;

/**
 * The rows for a route, or undefined until they arrive.
 * Edits change what is typical of a class, but images keep the places where they were first shown.
 */
export function useRows({ view, subject }) {
  const { order, show, discovery } = state;
  const which = {
    class: { name: subject },
    like: { like: subject },
    search: { search: subject },
    moved: { moved: true },
  }[view];
  const { answer, query, error } = useAnswer(
    "images",
    { ...which, order, show },
    discovery.version,
  );
  const places = useMemo(() => new Map(), [query?.order, query?.show]);
  const rows = useMemo(() => {
    answer?.rows.forEach((row) => places.has(row) || places.set(row, places.size));
    return answer?.rows.toSorted((one, other) => places.get(one) - places.get(other));
  }, [answer]);
  return { rows, error, arrangement: `${query?.order} ${query?.show}` };
}

/** A Map from row to { path, label, confirmed, from }, which holds `rows[first:last]` soon. */
export function useDetails(rows, first, last) {
  const known = useMemo(() => new Map(), []);
  // In whole pages, so that scrolling a little asks nothing.
  const start = Math.floor(first / DETAILS_PAGE) * DETAILS_PAGE;
  const row = rows.slice(start, Math.ceil(last / DETAILS_PAGE) * DETAILS_PAGE);
  const { answer } = useAnswer(row.length ? "details" : null, { row }, state.discovery.version);
  useMemo(() => answer?.images.forEach((image) => known.set(image.row, image)), [answer]);
  return known;
}
