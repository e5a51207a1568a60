// What differs between the galleries of a class, of junk, of a search and so on.

import { state } from "../store.js";
import { movedPair } from "./listing.js";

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
    const text = "The search looks for each word in the names of files, folders and classes.";
    return {
      title: `Images with “${subject}”`,
      caption,
      empty: ["search", "No image matches", text],
    };
  }
  if (view === "moved") {
    const text = "They have been moved again, or a later regrouping has replaced this list.";
    const title = movedPair(subject).join(" → ");
    return { title, caption, orders: ORDERS, empty: ["moved", "No images", text] };
  }
  const empty = ["images", "No images", "Every image is junk."];
  if (view === "like") return { title: "Most similar to this image", reference: subject, caption, empty };
  return { title: "All images", caption, orders: ORDERS, empty };
}
