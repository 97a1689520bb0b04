// The TypeScript SDK's client, given only a URL and a user. It logs in, and then calls a tool with one token
// after another. Prints the results and the tokens, or the error that stopped it.
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const CALLBACK = "http://localhost/callback"; // Never visited: the browser below stops short of it.
const [url, tool, rounds, ...users] = process.argv.slice(2);

async function browse(address) {
  const cookies = new Map();
  while (!address.href.startsWith(CALLBACK)) {
    const cookie = [...cookies].map((it) => it.join("=")).join("; ");
    const response = await fetch(address, { redirect: "manual", headers: { cookie } });
    for (const line of response.headers.getSetCookie()) cookies.set(...line.split(";")[0].split("=", 2));
    if (!response.headers.has("location")) throw new Error(await response.text());
    address = new URL(response.headers.get("location"), address);
  }
  return address.searchParams.get("code");
}

async function work(user) {
  const kept = {};
  const authProvider = {
    redirectUrl: CALLBACK,
    clientMetadata: {
      redirect_uris: [CALLBACK],
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "none",
    },
    clientInformation: () => kept.client,
    saveClientInformation: (client) => (kept.client = client),
    tokens: () => kept.tokens,
    saveTokens: (tokens) => (kept.tokens = tokens),
    codeVerifier: () => kept.verifier,
    saveCodeVerifier: (verifier) => (kept.verifier = verifier),
    async redirectToAuthorization(address) {
      address.searchParams.set("login_hint", user);
      kept.code = await browse(address);
    },
  };
  const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
  const client = new Client({ name: "ts-client", version: "1" });
  const first = newTransport();
  await client.connect(first).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  await first.finishAuth(kept.code);
  await client.connect(newTransport());
  const calls = [];
  while (calls.length < Number(rounds)) {
    const result = await client.callTool({ name: tool, arguments: {} });
    calls.push({ result, token: kept.tokens.access_token });
    kept.tokens.access_token = "lapsed"; // So the next call gets a 401, on which the SDK renews the token.
  }
  await client.close();
  return { calls };
}

const outcomes = users.map(async (user) => [user, await work(user).catch(({ message }) => ({ error: message }))]);
process.stdout.write(JSON.stringify(Object.fromEntries(await Promise.all(outcomes))), () => process.exit());
