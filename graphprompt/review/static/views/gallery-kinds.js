// What differs between the galleries of a class, of junk, of a search and so on.

import { state } from "../store.js";

const ORDERS = { typical: "Typical first", doubtful: "Doubtful first" };

/** `caption` gives the two lines below an image. `empty` is an icon, a heading and a text. */
export function galleryKind({ view, subject }) {
  const { classes, junk } = state.discovery;
  if (view === "class" && subject === junk.name) {
    const text = "Images that you mark with X are kept here, and left out when regrouping.";
    return { title: "Junk", isJunk: true, empty: ["junk", "No junk", text] };
  }
  if (view === "class") {
    const entry = classes.find(({ name }) => name === subject);
    const text = "It was renamed, merged or emptied. Choose another class, or undo.";
    return {
      title: subject,
      entry,
      orders: { ...ORDERS, alike: "Alike together" },
      empty: ["images", "This class has no images", text],
    };
  }
  const caption = ({ label, path }) => [label, path.split("/").at(-1)];
  if (view === "search") {
    const text = "The search looks for each word in the names of files and their folders.";
    return {
      title: `Files with “${subject}”`,
      caption,
      empty: ["search", "No file matches", text],
    };
  }
  if (view === "moved") {
    const text = "After Regroup, the images that changed class are shown here.";
    const caption = ({ label, from }) => [label, `was ${from}`];
    return {
      title: "Moved by the last regrouping",
      caption,
      empty: ["moved", "Nothing has moved", text],
    };
  }
  const empty = ["images", "No images", "Every image is junk."];
  if (view === "like") return { title: "Most like the first image", caption, empty };
  return { title: "All images", caption, orders: ORDERS, empty };
}
