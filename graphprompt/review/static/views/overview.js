// A card for each class, with its size and typical images.

import { Button, Choice, Empty, Meter, Name, Page } from "../controls.js";
import { MergeClass, NameClass } from "../dialogs/name-class.js";
import { SplitClass } from "../dialogs/split-class.js";
import { Summary } from "../dialogs/summary.js";
import { count, number } from "../format.js";
import { useKeys } from "../keys.js";
import { Picture } from "../picture.js";
import { link } from "../route.js";
import { orderedClasses } from "../stepping.js";
import { openDialog, remember, state } from "../store.js";
import { regroupInto } from "../sync.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../vendor/htm-preact.js";

const ORDERS = { name: "By name", size: "Largest first", progress: "Least confirmed first" };

const place = {}; // the scroll position, kept across visits to other views

export function Overview() {
  const { total, confirmed, summary } = state.discovery;
  const classes = useMemo(orderedClasses, [state.discovery.classes, state.classOrder]);
  const page = useRef();

  // Naming or merging a class moves its card away. The card that takes its position gets the focus.
  const cards = () => [...(page.current?.querySelectorAll(".card") ?? [])];
  const focused = cards().indexOf(document.activeElement);
  useLayoutEffect(() => {
    if (document.activeElement === document.body) cards()[focused]?.focus();
  }, [classes]);

  const onFocused = (View) => () => {
    const { name } = document.activeElement.dataset;
    if (name) openDialog(View, { name });
  };
  useKeys({
    ArrowLeft: () => focusCard(page.current, cards(), -1, 0),
    ArrowRight: () => focusCard(page.current, cards(), 1, 0),
    ArrowUp: () => focusCard(page.current, cards(), 0, -1),
    ArrowDown: () => focusCard(page.current, cards(), 0, 1),
    n: onFocused(NameClass),
    j: onFocused(MergeClass),
    s: onFocused(SplitClass),
  });

  const sections = useMemo(
    () => html`
      <${Section} title="Novel" classes=${classes.filter(({ novel }) => novel)}>
        Groups that match none of your labels. Open one to name it, or to merge it into a class.
      <//>
      <${Section} title="Known" classes=${classes.filter(({ novel }) => !novel)}>
        Your classes, with the images that were sorted into them.
      <//>`,
    [classes],
  );

  return html`<${Page} place=${place} element=${page}>
    <header class="heading">
      <h1>Overview</h1>
      <p>${count(classes.length, "class")} · ${number(confirmed)} of ${count(total, "image")} confirmed</p>
      <${Choice}
        title="Order of the classes"
        options=${ORDERS}
        value=${state.classOrder}
        onChange=${(order) => remember("classOrder", order)}
      />
      <a class="button" href=${link("questions")}>Answer questions<kbd aria-hidden="true">Q</kbd></a>
    </header>
    <p class="understood">
      <span class="name">Labels: ${new Map(summary).get("Labels")}</span>
      <${Button} kind="quiet" shortcut="I" onClick=${() => openDialog(Summary)}>Details<//>
    </p>
    <${ClassCount} />
    ${sections}
    ${
      !classes.length &&
      html`<${Empty} icon="junk" title="Every image is junk">Open Junk to bring some back.<//>`
    }
  <//>`;
}

const STEP = 1.2; // the factor by which one click changes the number of classes

/** Regroups into fewer or more classes. The user's own classes always stay. */
function ClassCount() {
  const { classes, total, confirmed, summary, jobs } = state.discovery;
  const now = classes.length;
  const kept = classes.filter((entry) => entry.confirmed).length;
  const fewer = Math.max(Math.min(Math.round(now / STEP), now - 1), kept, 1);
  const more = Math.min(Math.max(Math.round(now * STEP), now + 1), kept + total - confirmed);
  const text = new Map(summary).get("Classes") ?? "";
  const ask = (label, classes, useful, title) =>
    html`<${Button}
      kind="quiet"
      title=${title}
      disabled=${!useful || jobs.regroup.running}
      onClick=${() => regroupInto(classes)}
      >${label}<//
    >`;
  return html`<p class="understood">
    <span class="name">Classes: ${text}</span>
    ${ask("Fewer classes", fewer, fewer < now, `Regroup into ${count(fewer, "class")}`)}
    ${ask("More classes", more, more > now, `Regroup into ${count(more, "class")}`)}
    ${ask("Estimate", "auto", !text.includes("estimated"), "Regroup, and estimate the number of classes")}
  </p>`;
}

const Section = ({ title, classes, children }) =>
  classes.length > 0 &&
  html`<section aria-label=${title}>
    <h2>${title}<small>${children}</small></h2>
    <div class="cards">${classes.map((entry) => html`<${Card} key=${entry.name} ...${entry} />`)}</div>
  </section>`;

const Card = ({ name, novel, size, confirmed, typical }) =>
  html`<a class="card" href=${link("class", name)} data-name=${name} title=${name}>
    <${Mosaic} rows=${typical} />
    <h3 class=${novel ? "novel" : ""}><${Name} text=${name} /><small>${number(size)}</small></h3>
    <${Meter} done=${confirmed} total=${size} />
    ${novel && html`<span class="button" onClick=${nameCard}>Name…<kbd>N</kbd></span>`}
  </a>`;

/** Loads its images only once it is visible. The browser's own lazy loading starts too early. */
function Mosaic({ rows }) {
  const mosaic = useRef();
  const [seen, setSeen] = useState(false);
  useLayoutEffect(() => {
    const observer = new IntersectionObserver((changes) => {
      if (changes.some(({ isIntersecting }) => isIntersecting)) setSeen(true);
    });
    observer.observe(mosaic.current);
    return () => observer.disconnect();
  }, []);
  return html`<div class="mosaic" ref=${mosaic}>
    ${seen && rows.map((row) => html`<${Picture} key=${row} row=${row} width=${90} />`)}
  </div>`;
}

function nameCard(event) {
  event.preventDefault();
  openDialog(NameClass, { name: event.target.closest(".card").dataset.name });
}

/** Moves the focus to the next card sideways, or to the nearest one above or below. */
function focusCard(page, cards, sideways, down) {
  const here = document.activeElement;
  if (!cards.includes(here)) {
    return cards.find((card) => card.offsetTop >= page.scrollTop)?.focus();
  }
  const distance = (card) =>
    Math.hypot(card.offsetLeft - here.offsetLeft, 10 * (card.offsetTop - here.offsetTop));
  const [next] = sideways
    ? [cards[cards.indexOf(here) + sideways]]
    : cards
        .filter((card) => Math.sign(card.offsetTop - here.offsetTop) === down)
        .sort((one, other) => distance(one) - distance(other));
  next?.focus();
}
