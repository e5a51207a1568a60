// A text field that completes the names of classes.

import { keepFocus } from "../controls.js";
import { number } from "../format.js";
import { Picture } from "../picture.js";
import { state } from "../store.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";

const MOST_OPTIONS = 50;

/** Normalises a name in the same way as the server. */
export const cleanName = (text) => text.normalize("NFC").trim().replace(/\s+/g, " ");

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** The classes whose names hold every word typed: exact matches first, then prefixes. */
function matches(classes, typed) {
  const text = folded(typed);
  const rank = ({ name }) =>
    name === typed ? 0 : folded(name) === text ? 1 : folded(name).startsWith(text) ? 2 : 3;
  return classes
    .filter(({ name }) => text.split(" ").every((word) => folded(name).includes(word)))
    .sort((one, other) => rank(one) - rank(other))
    .slice(0, MOST_OPTIONS);
}

/** The classes with these names, in that order. */
function named(classes, names) {
  const byName = new Map(classes.map((entry) => [entry.name, entry]));
  return [...new Set(names)].flatMap((name) => byName.get(name) ?? []).slice(0, MOST_OPTIONS);
}

/** The class that a typed name means, whatever its case. */
export function classNamed(typed, classes = state.discovery.classes) {
  const { junk } = state.discovery;
  const text = typed.toLowerCase();
  return (
    classes.find(({ name }) => name === typed) ??
    classes.find(({ name }) => name.toLowerCase() === text) ??
    (text === "junk" || text === junk.name ? junk : undefined)
  );
}

/**
 * The state of a name field: `field` is to be shown, and `chosen` is the highlighted class.
 *
 * The first option is the typed text: the class of that name, or else a new name marked `isNew`.
 * With `onlyKnown` there are no new names, and the best partial match comes first. While nothing
 * is typed, the `likely` names are offered, and the first is highlighted only with `presume`.
 */
export function useNameField({
  classes = state.discovery.classes,
  likely,
  initial = "",
  onlyKnown,
  presume,
  placeholder,
  onClick,
}) {
  const [text, setText] = useState(initial);
  const [picked, pick] = useState(null);
  const typed = text === initial ? "" : cleanName(text);
  let options = typed || !likely ? matches(classes, typed) : named(classes, likely);
  if (typed && !onlyKnown) {
    const own = classNamed(typed, classes) ?? { name: typed, isNew: true };
    options = [own, ...options.filter((option) => option !== own)];
  }
  // The highlight is tracked by name, since the list may change while it is shown.
  const place = options.findIndex(({ name }) => name === picked);
  const active = place >= 0 ? place : typed || presume ? 0 : -1;
  const list = useRef();
  useLayoutEffect(
    () => list.current?.children[active]?.scrollIntoView({ block: "nearest" }),
    [active, text],
  );

  function onKeyDown(event) {
    const isCompleting = event.key === "Tab" && !event.shiftKey && options[active]?.isNew;
    const step = isCompleting ? 1 : { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !step || options.length < (isCompleting ? 2 : 1)) return;
    event.preventDefault();
    pick(options.at(Math.max(active + step, -1) % options.length).name);
  }

  function onInput({ target }) {
    setText(target.value);
    pick(null);
  }

  const field = html`
    <input
      type="text"
      role="combobox"
      aria-label=${placeholder}
      aria-controls="names"
      aria-activedescendant=${active in options ? `name-${active}` : undefined}
      placeholder=${placeholder}
      value=${text}
      maxlength="200"
      autocomplete="off"
      spellcheck=${false}
      onInput=${onInput}
      onKeyDown=${onKeyDown}
    />
    <ul class="names" id="names" role="listbox" tabindex="-1" ref=${list}>
      ${options.map(
        ({ name, size, typical, isNew }, index) =>
          html`<li
            key=${name}
            id="name-${index}"
            role="option"
            aria-selected=${index === active ? "true" : "false"}
            onMouseDown=${keepFocus}
            onClick=${() => (onClick ?? pick)(name)}
          >
            <span class="name">${name}</span>
            ${index === 1 && options[active]?.isNew && html`<kbd>Tab</kbd>`}
            <small>${isNew ? "new name" : number(size)}</small>
            ${typical?.slice(0, 4).map((row) => html`<${Picture} key=${row} row=${row} width=${40} />`)}
          </li>`,
      )}
      ${typed && !options.length && html`<li><small>No class has such a name.</small></li>`}
    </ul>
  `;
  return { field, chosen: options[active] };
}

/** Returns a function that calls `act` as soon as `isReady`, so an early Enter is not lost. */
export function useWhenReady(isReady, act) {
  const [isAsked, ask] = useState(false);
  useLayoutEffect(() => {
    if (!isAsked || !isReady) return;
    ask(false);
    act();
  }, [isAsked, isReady]);
  return () => ask(true);
}
