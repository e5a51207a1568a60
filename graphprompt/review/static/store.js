// The state that all parts of the page share. A change draws the page again.

const stored = (key, otherwise) => JSON.parse(localStorage.getItem(key)) ?? otherwise;

export const state = {
  discovery: null, // the server's last answer to api/state
  offline: null, // why the server cannot be reached
  unsaved: null, // why the last edit failed
  saving: 0, // edits under way
  dialog: null, // { View, props }
  toast: null, // { text, action }
  news: [], // what the sheets have changed, until the user dismisses it
  theme: stored("theme", null), // null follows the system
  tile: stored("tile", 128),
  order: stored("order", "typical"),
  sidebar: stored("sidebar", 264), // its width
  classOrder: stored("classOrder", "name"),
};

let listener = () => {};

export function subscribe(callback) {
  listener = callback;
}

export function update(changes) {
  Object.assign(state, changes);
  listener({});
}

/** Changes a setting, also for the next visit. */
export function remember(key, value) {
  localStorage.setItem(key, JSON.stringify(value));
  update({ [key]: value });
}

export const openDialog = (View, props = {}) => update({ dialog: { View, props } });
export const closeDialog = () => update({ dialog: null });

/** Shows a message for a few seconds. `action` is a button: { label, run }. */
export function toast(text, action) {
  const shown = { text, action };
  update({ toast: shown });
  setTimeout(() => state.toast === shown && update({ toast: null }), 6000);
}
