// The page's frame, the view within it, and the keys that work everywhere.

import { Busy, Empty, Message } from "./controls.js";
import { GoToClass } from "./dialogs/choose-class.js";
import { Help } from "./dialogs/help.js";
import { SortIntoFolders } from "./dialogs/sort.js";
import { Summary } from "./dialogs/summary.js";
import { redo, undo } from "./edits.js";
import { useKeys } from "./keys.js";
import { currentRoute, currentVisit, go } from "./route.js";
import { openNextNovel, stepToClass } from "./stepping.js";
import { openDialog, state, subscribe, update } from "./store.js";
import { keepInSync, regroup } from "./sync.js";
import { switchTheme } from "./theme.js";
import { html, render, useState } from "./vendor/htm-preact.js";
import { Duplicates } from "./views/duplicates.js";
import { Gallery } from "./views/gallery.js";
import { History } from "./views/history.js";
import { Moves } from "./views/moves.js";
import { Banners, Toast } from "./views/notices.js";
import { Overview } from "./views/overview.js";
import { Questions } from "./views/questions.js";
import { Sidebar } from "./views/sidebar.js";
import { Suspects } from "./views/suspects.js";
import { Topbar } from "./views/topbar.js";

const VIEWS = {
  overview: Overview,
  questions: Questions,
  suspects: Suspects,
  duplicates: Duplicates,
  moves: Moves,
  history: History,
};

function App() {
  subscribe(useState()[1]);
  document.documentElement.dataset.theme = state.theme ?? "";
  if (state.discovery) return html`<${Frame} />`;
  if (state.offline)
    return html`<${Empty} icon="info" title="No discovery"><${Message} text=${state.offline} /><//>`;
  return html`<${Busy}>Opening the discovery…<//>`;
}

function Frame() {
  const { discovery, dialog } = state;
  const [route, visit] = [currentRoute(), currentVisit()];
  const View = Object.hasOwn(VIEWS, route.view) ? VIEWS[route.view] : Gallery;
  document.title = `${discovery.title} · graphprompt review`;

  useKeys({
    o: () => go("overview"),
    q: () => go("questions"),
    a: () => go("all"),
    v: () => go("moves"),
    e: () => go("suspects"),
    p: () => go("duplicates"),
    h: () => go("history"),
    g: () => openDialog(GoToClass),
    "[": () => stepToClass(-1),
    "]": () => stepToClass(1),
    ".": openNextNovel,
    "/": () => document.getElementById("search").select(),
    "Mod+z": () => undo(),
    "Mod+Shift+z": () => redo(),
    "Mod+y": () => redo(),
    r: regroup,
    f: () => openDialog(SortIntoFolders),
    i: () => openDialog(Summary),
    t: switchTheme,
    "?": () => openDialog(Help),
  });

  return html`<div class="frame" style=${{ "--sidebar": `${state.sidebar}px` }}>
    <${Sidebar} route=${route} />
    <${Topbar} route=${route} />
    <main>
      <${Banners} />
      <${View} key="${discovery.numbering} ${visit.id} ${location.hash}" ...${{ route, visit }} />
      <${Toast} />
    </main>
    ${dialog && html`<${dialog.View} ...${dialog.props} />`}
  </div>`;
}

addEventListener("hashchange", () => update({}));
render(html`<${App} />`, document.body);
keepInSync();
