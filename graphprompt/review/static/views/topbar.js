// Search, progress, undo, and the two long jobs.

import { Button, Icon, Meter, Spinner } from "../controls.js";
import { SortIntoFolders } from "../dialogs/sort.js";
import { redo, undo } from "../edits.js";
import { count, number, percent } from "../format.js";
import { go } from "../route.js";
import { openDialog, state } from "../store.js";
import { regroup } from "../sync.js";
import { html, useLayoutEffect, useRef } from "../vendor/htm-preact.js";

export function Topbar({ route }) {
  const { confirmed, total, isDue, jobs } = state.discovery;
  return html`<header class="topbar">
    <${Search} text=${route.view === "search" ? route.subject : ""} />
    <div class="progress" title="${number(confirmed)} of ${count(total, "image")}">
      <${Meter} done=${confirmed} total=${total} />
      <span><b>${percent(confirmed, total)}</b> confirmed</span>
    </div>
    <${SaveStatus} />
    <${Revert} verb="Undo" icon="undo" text=${state.discovery.undo} run=${undo} />
    <${Revert} verb="Redo" icon="redo" text=${state.discovery.redo} run=${redo} />
    <${Button} icon="folder" onClick=${() => openDialog(SortIntoFolders)}>Sort into folders<//>
    ${
      jobs.regroup.running
        ? html`<${Button} disabled><${Spinner} />Regrouping…<//>`
        : html`<${Button}
          kind=${isDue ? "primary" : ""}
          icon="regroup"
          title="Group the images again${isDue ? ", using your new edits" : ""} (R)"
          onClick=${regroup}
          >Regroup<//
        >`
    }
  </header>`;
}

const Revert = ({ verb, icon, text, run }) =>
  html`<${Button}
    kind="quiet"
    icon=${icon}
    aria-label=${verb}
    title=${text ? `${verb}: ${text}` : verb}
    disabled=${!text}
    onClick=${() => run()}
  />`;

function SaveStatus() {
  const { saving, unsaved, offline } = state;
  const [kind, text] = offline
    ? ["bad", "Offline"]
    : saving
      ? ["", "Saving…"]
      : unsaved
        ? ["bad", "Not saved"]
        : ["good", "Saved"];
  return html`<span class="status ${kind}" id="status">${text}</span>`;
}

function Search({ text }) {
  const input = useRef();
  useLayoutEffect(() => {
    if (document.activeElement !== input.current) input.current.value = text;
  }, [text]);

  function onInput({ target: { value } }) {
    if (value.trim()) go("search", value, { replace: text !== "" });
    else go("all", undefined, { replace: true });
  }

  function onKeyDown(event) {
    if (!["Enter", "Escape", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    input.current.blur(); // the keys now act on what was found
  }

  return html`<label class="search">
    <${Icon} name="search" />
    <input
      id="search"
      ref=${input}
      placeholder="Search files and classes"
      autocomplete="off"
      spellcheck=${false}
      onInput=${onInput}
      onKeyDown=${onKeyDown}
    />
    <kbd aria-hidden="true">/</kbd>
  </label>`;
}
