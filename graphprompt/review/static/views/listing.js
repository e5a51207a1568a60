// The images that a gallery lists, and the details of those that are in view.

import { state } from "../store.js";
import { useAnswer } from "../sync.js";
import { useMemo } from "../vendor/htm-preact.js";

const DETAILS_PAGE = 64;

/** A mask with 1 at each of the rows. For 100,000 rows it is far quicker than a Set. */
export function membership(rows) {
  const flags = new Uint8Array(state.discovery.total);
  for (const row of rows) flags[row] = 1;
  return flags;
}

/** The two classes in the subject of a `moved` route. No name holds a tab. */
export const movedPair = (subject) => subject.split("\t");

/**
 * The rows for a route, or undefined until they arrive.
 * Edits change what is typical of a class, but images keep the places where they were first shown.
 */
export function useRows({ view, subject }, visit) {
  const { order, discovery } = state;
  const [source, name] = view === "moved" ? movedPair(subject) : [];
  const which = {
    class: { name: subject },
    like: { like: subject },
    search: { search: subject },
    moved: { source, name },
  }[view];
  const asked = { ...which, order, show: visit.show };
  const { answer, query, error } = useAnswer("images", asked, discovery.version);
  const arrangement = query && `${query.order} ${query.show}`;
  if (arrangement && arrangement !== visit.arrangement) {
    Object.assign(visit, { arrangement, order: [], selection: null, scrolled: 0 });
  }
  const rows = useMemo(() => {
    if (!answer) return;
    const [isListed, isPlaced] = [answer.rows, visit.order].map(membership);
    visit.order = visit.order.concat(answer.rows.filter((row) => !isPlaced[row]));
    return visit.order.filter((row) => isListed[row]);
  }, [answer]);
  return { rows, error, arrangement };
}

/** A Map from row to { path, label, confirmed, from }, filled for `rows[first:last]` on arrival. */
export function useDetails(rows, first, last) {
  const known = useMemo(() => new Map(), []);
  // Details are fetched in whole pages, so that scrolling a little needs no request.
  const start = Math.floor(first / DETAILS_PAGE) * DETAILS_PAGE;
  const row = rows.slice(start, Math.ceil(last / DETAILS_PAGE) * DETAILS_PAGE);
  const { answer } = useAnswer(row.length ? "details" : null, { row }, state.discovery.version);
  useMemo(() => answer?.images.forEach((image) => known.set(image.row, image)), [answer]);
  return known;
}
