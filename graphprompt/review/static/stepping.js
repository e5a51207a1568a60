// Going from class to class.

import { currentRoute, go } from "./route.js";
import { state } from "./store.js";

let lastNovel = ""; // remembered, because naming a novel class moves it among the known ones

/** Opens the class `step` places further in the sidebar. */
export function stepToClass(step) {
  const names = state.discovery.classes.map(({ name }) => name);
  const here = names.indexOf(currentRoute().subject);
  const next = names.at(here < 0 ? Math.min(step, 0) : (here + step) % names.length);
  if (next) go("class", next);
}

/** The name of the novel class after the one that was open last, if there is another. */
export function nextNovel() {
  const names = state.discovery.classes.filter(({ novel }) => novel).map(({ name }) => name);
  const { subject } = currentRoute();
  if (names.includes(subject)) lastNovel = subject;
  const later = names.find((name) => name.localeCompare(lastNovel, "en", { numeric: true }) > 0);
  return later ?? names.find((name) => name !== subject);
}

export const openNextNovel = () => nextNovel() && go("class", nextNovel());
