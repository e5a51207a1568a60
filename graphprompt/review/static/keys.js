// Keyboard shortcuts.

import { state } from "./store.js";
import { useLayoutEffect, useRef } from "./vendor/htm-preact.js";

const PUNCTUATION = { BracketLeft: "[", BracketRight: "]", Period: ".", Slash: "/" };

/** Such as "m", "Shift+ArrowLeft" or "Mod+z". Mod is Ctrl, or Command on a Mac. */
function keyName({ key: typed, code, ctrlKey, metaKey, shiftKey }) {
  // A letter of another script, such as Cyrillic, acts as the key in its place on a US keyboard.
  const isForeign = /^(?!\p{Script=Latin})\p{L}$/u.test(typed);
  const key = isForeign ? (code.match(/^Key(.)$/)?.[1] ?? PUNCTUATION[code] ?? typed) : typed;
  const isLetter = /^[a-z]$/i.test(key);
  const shift = shiftKey && (isLetter || key.length > 1); // "?" needs Shift, but is just "?"
  const modifiers = `${ctrlKey || metaKey ? "Mod+" : ""}${shift ? "Shift+" : ""}`;
  return modifiers + (isLetter ? key.toLowerCase() : key);
}

/** Binds { key name: handler } while the component is shown, no dialog is, and nobody types. */
export function useKeys(bindings) {
  const latest = useRef();
  latest.current = bindings;
  useLayoutEffect(() => {
    function listener(event) {
      const { target, key } = event;
      if (state.dialog || event.defaultPrevented || event.altKey) return;
      if (target.matches("input:not([type=range]), select")) return;
      if (target.matches("input") && key.startsWith("Arrow")) return;
      if (target.matches("button, a") && (key === "Enter" || key === " ")) return;
      const handler = latest.current[keyName(event)];
      if (!handler) return;
      event.preventDefault();
      // A key that is held down may move about, but must not edit image after image.
      if (!event.repeat || /^(Arrow|Page)/.test(key)) handler(event);
    }
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);
}
