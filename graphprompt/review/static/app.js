// The page's frame, the view within it, and the keys that work everywhere.

import { Busy, Empty } from "./controls.js";
import { GoToClass } from "./dialogs/choose-class.js";
import { Help } from "./dialogs/help.js";
import { SortIntoFolders } from "./dialogs/sort.js";
import { Summary } from "./dialogs/summary.js";
import { redo, undo } from "./edits.js";
import { useKeys } from "./keys.js";
import { currentRoute, go } from "./route.js";
import { openNextNovel, stepToClass } from "./stepping.js";
import { openDialog, state, subscribe, update } from "./store.js";
import { keepInSync, regroup } from "./sync.js";
import { switchTheme } from "./theme.js";
import { html, render, useState } from "./vendor/htm-preact.js";
import { Gallery } from "./views/gallery.js";
import { Banners, Toast } from "./views/notices.js";
import { Overview } from "./views/overview.js";
import { Questions } from "./views/questions.js";
import { Sidebar } from "./views/sidebar.js";
import { Topbar } from "./views/topbar.js";

const VIEWS = { overview: Overview, questions: Questions };

function App() {
  subscribe(useState()[1]);
  document.documentElement.dataset.theme = state.theme ?? "";
  if (state.discovery) return html`<${Frame} />`;
  if (state.offline) return html`<${Empty} icon="info" title="No discovery">${state.offline}<//>`;
  return html`<${Busy}>Opening the discovery…<//>`;
}

function Frame() {
  const { discovery, dialog } = state;
  const route = currentRoute();
  const View = Object.hasOwn(VIEWS, route.view) ? VIEWS[route.view] : Gallery;
  document.title = `${discovery.title} · graphprompt review`;

  useKeys({
    o: () => go("overview"),
    q: () => go("questions"),
    a: () => go("all"),
    v: () => go("moved"),
    g: () => openDialog(GoToClass),
    "[": () => stepToClass(-1),
    "]": () => stepToClass(1),
    ".": openNextNovel,
    "/": () => document.getElementById("search").select(),
    "Mod+z": undo,
    "Mod+Shift+z": redo,
    "Mod+y": redo,
    r: regroup,
    f: () => openDialog(SortIntoFolders),
    i: () => openDialog(Summary),
    t: switchTheme,
    "?": () => openDialog(Help),
  });

  return html`<div class="frame">
    <${Sidebar} route=${route} />
    <${Topbar} route=${route} />
    <main>
      <${Banners} />
      <${View} key="${discovery.numbering}${location.hash}" route=${route} />
      <${Toast} />
    </main>
    ${dialog && html`<${dialog.View} ...${dialog.props} />`}
  </div>`;
}

addEventListener("hashchange", () => update({ show: "all" }));
render(html`<${App} />`, document.body);
keepInSync();
