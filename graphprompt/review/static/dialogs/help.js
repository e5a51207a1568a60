// The list of keys.

import { html } from "../vendor/htm-preact.js";
import { Dialog } from "./dialog.js";

const MOD = /Mac|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";

const KEYS = {
  Select: {
    "← → ↑ ↓": "Move the cursor",
    Space: "Select one",
    "Shift+arrows": "Select a range",
    [`${MOD}+A`]: "Select all",
    Esc: "Select none",
  },
  Images: {
    C: "Confirm",
    M: "Move to a class",
    W: "Withdraw the label",
    X: "Mark as junk",
    L: "Show similar images",
    Enter: "Full size",
    Z: "Zoom, at full size",
  },
  Classes: {
    N: "Name or rename",
    J: "Merge into another",
    S: "Split in two",
    D: "Change the order",
    U: "Unconfirmed, or all",
    "+ −": "Larger, smaller",
  },
  "Go to": {
    O: "Overview",
    Q: "Questions",
    A: "All images",
    E: "Suspect labels",
    P: "Duplicates",
    V: "What has moved",
    H: "History",
    G: "A class, by name",
    "[ ]": "Previous, next class",
    ".": "Next novel class",
    "/": "Search",
  },
  "Questions and suspects": {
    "1–5": "Answer",
    N: "Another name",
    W: "Name the whole cluster",
    K: "Keep a suspect label",
    C: "Change it",
    S: "Skip",
    B: "Back to the last skipped",
  },
  Everywhere: {
    [`${MOD}+Z`]: "Undo",
    [`${MOD}+Shift+Z`]: "Redo",
    R: "Regroup",
    F: "Sort into folders",
    I: "How this result was made",
    T: "Light or dark",
    "?": "This list",
  },
};

export const Help = () =>
  html`<${Dialog} title="Keys" kind="wide">
    <div class="keys">
      ${Object.entries(KEYS).map(
        ([title, keys]) =>
          html`<section>
            <h3>${title}</h3>
            ${Object.entries(keys).map(([key, text]) => html`<p>${text}<kbd>${key}</kbd></p>`)}
          </section>`,
      )}
    </div>
  <//>`;
