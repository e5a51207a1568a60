// A text field that completes the names of classes.

import { keepFocus } from "../controls.js";
import { number } from "../format.js";
import { Picture } from "../picture.js";
import { state } from "../store.js";
import { html, useLayoutEffect, useRef, useState } from "../vendor/htm-preact.js";

const MOST_OPTIONS = 50;

/** As the server stores it. */
export const cleanName = (text) => text.normalize("NFC").trim().replace(/\s+/g, " ");

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

/** The classes whose names hold every word typed: an equal name first, then those that begin so. */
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

/**
 * Calls `onPick(name)` at Enter or a click. `fresh` is where a name that no class has is offered:
 * "first", "last" or "never". Shift+Enter takes such a name as typed. The `likely` names are
 * offered while nothing is typed; where a new name comes first, none of them is highlighted.
 */
export function NameField({
  classes = state.discovery.classes,
  likely,
  fresh = "last",
  placeholder,
  onPick,
}) {
  const [text, setText] = useState("");
  const resting = fresh === "first" ? -1 : 0;
  const [active, setActive] = useState(resting);
  const list = useRef();
  useLayoutEffect(
    () => list.current.children[active]?.scrollIntoView({ block: "nearest" }),
    [active, text],
  );

  const typed = cleanName(text);
  const options = typed || !likely ? matches(classes, typed) : named(classes, likely);
  if (typed && fresh !== "never" && !options.some(({ name }) => name === typed)) {
    options[fresh === "first" ? "unshift" : "push"]({ name: typed, isNew: true });
  }

  function onKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (!options.length) return;
    if (step) return setActive((Math.max(active + step, -1) + options.length) % options.length);
    const picked = (event.shiftKey && options.find(({ isNew }) => isNew)) || options[active];
    if (picked) onPick(picked.name);
  }

  function onInput({ target }) {
    setText(target.value);
    setActive(cleanName(target.value) ? 0 : resting);
  }

  return html`
    <input
      type="text"
      role="combobox"
      aria-label=${placeholder}
      aria-controls="names"
      aria-activedescendant=${active in options ? `name-${active}` : undefined}
      placeholder=${placeholder}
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
            onClick=${() => onPick(name)}
          >
            <span class="name">${name}</span>
            <small>${isNew ? "new name" : number(size)}</small>
            ${isNew && index > 0 && html`<kbd>Shift+Enter</kbd>`}
            ${typical?.slice(0, 4).map((row) => html`<${Picture} key=${row} row=${row} width=${40} />`)}
          </li>`,
      )}
      ${typed && !options.length && html`<li><small>No class has such a name.</small></li>`}
    </ul>
  `;
}
