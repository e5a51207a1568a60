// A gallery to select and edit images in: a class, search results, similar images or moved images.

import { Busy, Button, Choice, Empty } from "../controls.js";
import { MergeClass, NameClass } from "../dialogs/name-class.js";
import { SplitClass } from "../dialogs/split-class.js";
import { count, number } from "../format.js";
import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { nextNovel, openNextNovel, stepToClass } from "../stepping.js";
import { openDialog, remember, state, update } from "../store.js";
import { html, useState } from "../vendor/htm-preact.js";
import { ActionButtons, imageActions } from "./actions.js";
import { galleryKind } from "./gallery-kinds.js";
import { Grid } from "./grid.js";
import { useRows } from "./listing.js";
import { useSelection } from "./selection.js";
import { Viewer } from "./viewer.js";

const SHOWN = { all: "All", unconfirmed: "Unconfirmed", confirmed: "Confirmed" };
const TILES = { min: 64, max: 320, step: 32 };
const NONE = [];

const following = (options, value) => {
  const values = Object.keys(options);
  return values[(values.indexOf(value) + 1) % values.length];
};
const resize = (tile) => remember("tile", Math.max(TILES.min, Math.min(tile, TILES.max)));

export function Gallery({ route, visit }) {
  const { rows: listed, error, arrangement } = useRows(route, visit);
  const rows = listed ?? NONE;
  const selection = useSelection(listed, visit);
  const [enlarged, setEnlarged] = useState(false);
  const show = (which) => {
    visit.show = which;
    update({});
  };
  if (enlarged && selection.cursor === null) setEnlarged(false); // or the next click would enlarge

  const about = galleryKind(route);
  const { entry } = about;
  const isViewing = enlarged && selection.cursor !== null;
  const targets = () => (isViewing ? [rows[selection.cursor]] : selection.targets());
  // The cursor advances at once, so that the next key need not wait until the edit is saved.
  const actions = imageActions(targets, async (edited, saving, event) => {
    const done = new Set(edited);
    const next = selection.rows.findLastIndex((row) => done.has(row)) + 1;
    if (!isViewing) selection.clear();
    if (isViewing || (event.type === "keydown" && next < rows.length))
      selection.moveTo(next, false);
    if (!(await saving) && !isViewing)
      selection.select(selection.rows.filter((row) => done.has(row)));
  });
  const onClass = (View) => entry && (() => openDialog(View, { name: entry.name }));

  function enlarge(place) {
    selection.moveTo(place);
    setEnlarged(true);
  }

  useKeys({
    ...actions,
    " ": () => rows.length && selection.toggle(isViewing ? selection.cursor : selection.here()),
    "Mod+a": () => selection.select(rows),
    Enter: () => (isViewing ? setEnlarged(false) : enlarge(selection.here())),
    Escape: () => (isViewing ? setEnlarged(false) : selection.clear()),
    d: about.orders && (() => remember("order", following(about.orders, state.order))),
    u: !about.isJunk && (() => show(following(SHOWN, visit.show))),
    "+": !isViewing && (() => resize(state.tile + TILES.step)),
    "=": !isViewing && (() => resize(state.tile + TILES.step)),
    "-": !isViewing && (() => resize(state.tile - TILES.step)),
    n: onClass(NameClass),
    j: onClass(MergeClass),
    s: onClass(SplitClass),
  });

  function content() {
    if (rows.length) {
      const { caption } = about;
      return html`<${Grid} key=${arrangement} ...${{ rows, selection, visit, caption }} onOpen=${enlarge} />`;
    }
    if (!listed && error) return html`<${Empty} icon="info" title="No images">${error}<//>`;
    if (!listed) return html`<${Busy}>Loading…<//>`;
    const filtered = {
      unconfirmed: ["check", "Nothing left to confirm here", "Press ] for the next class."],
      confirmed: [
        "images",
        "No confirmed images here",
        "Select images, and press C to confirm them.",
      ],
    };
    const [icon, title, text] = filtered[visit.show] ?? about.empty;
    return html`<${Empty} icon=${icon} title=${title}>${text}<//>`;
  }

  return html`<div class="gallery">
    <header class="heading">
      ${
        about.reference &&
        html`<div class="square reference"><${Picture} row=${about.reference} width=${80} /></div>`
      }
      <h1 class="name ${entry?.novel ? "novel" : ""}" title=${about.title}>${about.title}</h1>
      <p>
        ${listed && count(entry?.size ?? rows.length, "image")}
        ${listed && entry && ` · ${number(entry.confirmed)} confirmed`}
      </p>
      ${
        entry &&
        html`
        <${Button} shortcut="N" onClick=${onClass(NameClass)}>${entry.novel ? "Name…" : "Rename…"}<//>
        <${Button} shortcut="J" onClick=${onClass(MergeClass)}>Merge…<//>
        <${Button} shortcut="S" onClick=${onClass(SplitClass)}>Split…<//>
      `
      }
      ${route.view === "class" && !about.isJunk && html`<${NextClass} />`}
    </header>
    <${Arrangement} ...${about} shown=${visit.show} onShow=${show} />
    ${content()}
    <footer class="actionbar">
      <${SelectionStatus} selection=${selection} total=${rows.length} />
      <${ActionButtons} actions=${actions} disabled=${!targets().length} inJunk=${about.isJunk} />
    </footer>
    ${
      isViewing &&
      html`<${Viewer} ...${{ rows, selection, actions }} onClose=${() => setEnlarged(false)} />`
    }
  </div>`;
}

/** Novel classes come first, until all have names. */
const NextClass = () =>
  nextNovel()
    ? html`<${Button} shortcut="." onClick=${openNextNovel}>Next novel<//>`
    : html`<${Button} shortcut="]" onClick=${() => stepToClass(1)}>Next class<//>`;

const Arrangement = ({ orders, isJunk, shown, onShow }) =>
  html`<div class="toolbar">
    ${
      orders &&
      html`<${Choice}
        title="Order (D)"
        options=${orders}
        value=${state.order in orders ? state.order : "typical"}
        onChange=${(order) => remember("order", order)}
      />`
    }
    ${
      !isJunk &&
      html`<${Choice}
      title="Show (U)"
      options=${SHOWN}
      value=${shown}
      onChange=${onShow}
    />`
    }
    <label title="+ and −">
      Size
      <input
        type="range"
        ...${TILES}
        value=${state.tile}
        onInput=${({ target }) => resize(target.valueAsNumber)}
        onPointerUp=${({ target }) => target.blur()}
      />
    </label>
  </div>`;

const SelectionStatus = ({ selection, total }) =>
  html`<p>
    ${selection.chosen.size > 0 && html`<b id="selected">${number(selection.chosen.size)} selected</b>`}
    ${
      selection.chosen.size < total &&
      html`<${Button} kind="quiet" onClick=${() => selection.select(selection.rows)}>Select all<//>`
    }
    ${
      selection.chosen.size > 0
        ? html`<${Button} kind="quiet" onClick=${() => selection.clear()}>Clear<//>`
        : total > 0 &&
          html`<small class="name">Click to select; drag or Shift-click for a range</small>`
    }
  </p>`;
