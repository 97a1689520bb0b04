// Talks to `trunkline ui`. The token is in sessionStorage, which no other port or tab can read.

export class SignedOut extends Error {}
export class Unreachable extends Error {}

let proofKey; // See guard.py.

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const keepToken = (token) => sessionStorage.setItem("token", token);

export function withQuery(path, values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, it]) => it != null && it !== ""));
  return query.size ? `${path}?${query}` : path;
}

export const get = (path, query = {}) => send("GET", withQuery(path, query));

export async function send(method, path, body) {
  const headers = { authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem("token"))}` };
  const response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Unreachable("trunkline ui does not answer, so what you see may be out of date.");
  });
  proofKey = response.headers.get("x-proof-key") ?? proofKey;
  if (response.ok) return response.json();
  throw new (response.status === 401 ? SignedOut : Error)(await response.text());
}

/** Whether this user's `trunkline ui` has the port again. It sends no token. */
export async function isBack() {
  const [challenge, bytes] = [crypto.randomUUID(), (text) => new TextEncoder().encode(text)];
  const proof = await fetch(`proof?${challenge}`).then((it) => it.text()).catch(() => null);
  if (!proof || !proofKey) return false;
  const hmac = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", bytes(proofKey), hmac, false, ["verify"]);
  const signature = Uint8Array.from(proof.match(/../g) ?? [], (it) => parseInt(it, 16));
  return crypto.subtle.verify(hmac, key, signature, bytes(challenge));
}
