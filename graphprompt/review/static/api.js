// Talking to the server. Every address carries the token that this page was opened with.

const token = new URLSearchParams(location.search).get("token") ?? "";

const GONE =
  "The server is not answering. Run `graphprompt review` again, and open the address that it prints.";

/** An address with a query. An array repeats its key, and null or undefined leaves it out. */
export function address(path, query = {}) {
  const pairs = Object.entries({ ...query, token }).flatMap(([key, value]) =>
    [value ?? []].flat().map((item) => [key, item]),
  );
  return `${path}?${new URLSearchParams(pairs)}`;
}

export const get = (path, query) => send(address(`api/${path}`, query));

export const post = (path, body = {}) =>
  send(address(`api/${path}`), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

/** Throws an Error whose message is meant for the user, and whose cause is any HTTP status. */
async function send(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error(GONE);
  });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.json();
}
