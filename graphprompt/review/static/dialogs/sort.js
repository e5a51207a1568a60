// Sorting the images into a folder for each class, as `graphprompt sort` does.

import { address, post } from "../api.js";
import { Button, Message, Meter } from "../controls.js";
import { count } from "../format.js";
import { state } from "../store.js";
import { refresh } from "../sync.js";
import { html, useRef, useState } from "../vendor/htm-preact.js";
import { Checkbox, Dialog } from "./dialog.js";

export function SortIntoFolders() {
  const { sortInto, confirmed, jobs } = state.discovery;
  const [options, setOptions] = useState({ out: sortInto, copies: false, only_confirmed: false });
  const [refusal, setRefusal] = useState(null);
  const [earlier] = useState(jobs.sort.number - jobs.sort.running);
  const {
    running,
    done = 0,
    total = 1,
    message,
    error,
  } = jobs.sort.number > earlier ? jobs.sort : {};
  const set = (key) => (value) => setOptions({ ...options, [key]: value });
  const isStarting = useRef(false);

  async function start() {
    if (isStarting.current || running) return;
    isStarting.current = true;
    setRefusal(null);
    await post("sort", options).catch(({ message }) => setRefusal(message));
    await refresh();
    isStarting.current = false;
  }

  return html`<${Dialog} title="Sort into folders" onSubmit=${start}>
    <p class="hint">
      Writes a sub-folder for each class. In an earlier sort, only the files that it wrote are
      moved. Your originals stay as they are.
    </p>
    <label>
      <small>A new folder or an earlier sort, on the machine that runs the server</small>
      <input
        type="text"
        required
        spellcheck=${false}
        value=${options.out}
        onInput=${({ target }) => set("out")(target.value)}
      />
    </label>
    <${Checkbox} checked=${options.copies} onChange=${set("copies")}>
      Copy the images, instead of linking to them
    <//>
    <${Checkbox} checked=${options.only_confirmed} onChange=${set("only_confirmed")}>
      Only the ${count(confirmed, "confirmed image")}
    <//>
    ${running && html`<${Meter} done=${done} total=${total} />`}
    ${(refusal ?? error) &&
    html`<p class="outcome bad" role="alert"><${Message} text=${refusal ?? error} /></p>`}
    ${message && !refusal && html`<p class="outcome good" role="status">${message}</p>`}
    <footer>
      <a class="button quiet" href=${address("api/sheet")} download>Download the sheet instead</a>
      <${Button}
        type="submit"
        kind="primary"
        disabled=${running}
        onClick=${(event) => event.detail > 1 && event.preventDefault()}
      >
        ${running ? "Sorting…" : "Sort"}
      <//>
    </footer>
  <//>`;
}
