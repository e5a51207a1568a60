// One image of the discovery.

import { address } from "./api.js";
import { state } from "./store.js";
import { html, useLayoutEffect, useRef, useState } from "./vendor/htm-preact.js";

const SIDES = [160, 320, 640, 2560]; // the image sizes that the server offers

export function imageAddress(row, width) {
  const side = SIDES.find((side) => side >= width * devicePixelRatio * 0.8) ?? SIDES.at(-1);
  return address(`images/${row}/${side}`, { numbering: state.discovery.numbering });
}

/** `width` is about how wide it is shown. Ready-made embeddings show their row numbers. */
export function Picture({ row, width, alt = "" }) {
  const source = imageAddress(row, width);
  if (!state.discovery.hasImages) return html`<span class="picture absent">${row}</span>`;
  return html`<${Loaded} key=${source} source=${source} alt=${alt} />`;
}

function Loaded({ source, alt }) {
  const image = useRef();
  const [failed, setFailed] = useState(false);
  // An image that has been scrolled away must not hold up those that are in view.
  useLayoutEffect(() => {
    const element = image.current;
    return () => element.removeAttribute("src");
  }, []);
  if (failed) return html`<span class="picture absent">Cannot be read</span>`;
  return html`<img
    ref=${image}
    class="picture"
    loading="lazy"
    decoding="async"
    draggable=${false}
    alt=${alt}
    src=${source}
    onError=${() => setFailed(true)}
  />`;
}
