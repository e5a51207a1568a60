// The views and the classes, to choose from.

import { Button, Icon, keepFocus, Name } from "../controls.js";
import { Help } from "../dialogs/help.js";
import { Summary } from "../dialogs/summary.js";
import { count, number } from "../format.js";
import { link } from "../route.js";
import { orderedClasses } from "../stepping.js";
import { openDialog, remember, state } from "../store.js";
import { switchTheme } from "../theme.js";
import { html, useEffect, useMemo, useRef } from "../vendor/htm-preact.js";

export function Sidebar({ route }) {
  const { title, total, junk, moved, suspects } = state.discovery;
  const classes = useMemo(orderedClasses, [state.discovery.classes, state.classOrder]);
  const list = useRef();
  useEffect(() => {
    list.current.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }, [route.subject]);

  function entry(view, subject, mark, text, size, hint = text) {
    const isOpen = route.view === view && route.subject === (subject ?? "");
    return html`<a
      key=${link(view, subject)}
      href=${link(view, subject)}
      aria-current=${isOpen ? "page" : undefined}
      title=${hint}
      onMouseDown=${keepFocus}
    >
      ${mark}<${Name} text=${text} /><small>${size > 0 && number(size)}</small>
    </a>`;
  }

  function section(heading, members) {
    const entries = members.map(({ name, size, confirmed }) => {
      const ring = html`<span class="ring" style=${{ "--done": `${confirmed / size}turn` }} />`;
      const hint = `${name}: ${number(confirmed)} of ${number(size)} confirmed`;
      return entry("class", name, ring, name, size, hint);
    });
    return (
      members.length > 0 && html`<h2>${heading}<small>${members.length}</small></h2>${entries}`
    );
  }

  const icon = (name) => html`<${Icon} name=${name} />`;
  const sections = useMemo(
    () => [
      section(
        "Novel",
        classes.filter(({ novel }) => novel),
      ),
      section(
        "Known",
        classes.filter(({ novel }) => !novel),
      ),
    ],
    [classes, route.view, route.subject],
  );

  return html`<nav class="sidebar">
    <header>
      <img src="static/icon.svg" alt="" />
      <div><b class="name" title=${title}>${title}</b><small>${count(total, "image")}</small></div>
    </header>
    <div class="entries">
      ${entry("overview", undefined, icon("overview"), "Overview")}
      ${entry("questions", undefined, icon("question"), "Questions")}
      ${entry("all", undefined, icon("images"), "All images", total - junk.size)}
      ${entry("suspects", undefined, icon("suspect"), "Suspects", suspects)}
      ${entry("duplicates", undefined, icon("copies"), "Duplicates")}
      ${moved > 0 && entry("moves", undefined, icon("moved"), "Moved", moved)}
      ${entry("class", junk.name, icon("junk"), "Junk", junk.size)}
      ${entry("history", undefined, icon("history"), "History")}
    </div>
    <div class="entries classes" ref=${list}>${sections}</div>
    <footer>
      <${Button} kind="quiet" icon="keys" onClick=${() => openDialog(Help)}>Keys<//>
      <${Button} kind="quiet" icon="info" onClick=${() => openDialog(Summary)}>About<//>
      <${Button} kind="quiet" icon="theme" title="Light or dark (T)" onClick=${switchTheme} />
    </footer>
    <div class="grip" title="Drag to widen" onPointerDown=${grab} onPointerMove=${widen} />
  </nav>`;
}

const grab = ({ target, pointerId }) => target.setPointerCapture(pointerId);

function widen({ target, pointerId, clientX }) {
  if (target.hasPointerCapture(pointerId)) remember("sidebar", Math.round(clientX));
}
