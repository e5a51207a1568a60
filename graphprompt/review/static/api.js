// Talking to the server. Every address carries the token that this page was opened with.

const token = new URLSearchParams(location.search).get("token") ?? "";

const GONE =
  "The server is not answering. Run `graphprompt review` again, and open the address that it prints.";
const SILENT =
  "The server is not answering. If it is suspended, as by Ctrl-Z, resume it with `fg` in its terminal.";

/** An address with a query. An array repeats its key, and null or undefined leaves it out. */
export function address(path, query = {}) {
  const pairs = Object.entries({ ...query, token }).flatMap(([key, value]) =>
    [value ?? []].flat().map((item) => [key, item]),
  );
  return `${path}?${new URLSearchParams(pairs)}`;
}

/** `seconds` is an optional timeout. */
export const get = (path, query, seconds) =>
  send(address(`api/${path}`, query), { signal: seconds && AbortSignal.timeout(seconds * 1000) });

export const post = (path, body = {}) =>
  send(address(`api/${path}`), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** Throws an Error whose message is meant for the user, and whose cause is any HTTP status. */
async function send(url, options) {
  const response = await fetch(url, options).catch(({ name }) => {
    throw new Error(name === "TimeoutError" ? SILENT : GONE);
  });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}
