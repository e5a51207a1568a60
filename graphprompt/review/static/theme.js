// Light or dark. The page follows the system until the user chooses.

import { remember, state } from "./store.js";

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  remember("theme", (state.theme ?? system) === "dark" ? "light" : "dark");
}
