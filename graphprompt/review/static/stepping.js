// Going from class to class.

import { currentRoute, go } from "./route.js";
import { state } from "./store.js";

let lastNovel = ""; // remembered, because naming a novel class moves it among the known ones

const KEYS = {
  name: () => 0,
  size: ({ size }) => -size,
  progress: ({ size, confirmed }) => confirmed / size,
};

/** The novel classes and then the known ones, each in the order that the user has chosen. */
export function orderedClasses() {
  const key = KEYS[state.classOrder];
  return state.discovery.classes.toSorted((a, b) => b.novel - a.novel || key(a) - key(b));
}

/** Opens the class `step` places further in the sidebar. */
export function stepToClass(step) {
  const names = orderedClasses().map(({ name }) => name);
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
