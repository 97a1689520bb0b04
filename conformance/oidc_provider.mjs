// A real OpenID provider on loopback. It takes its settings as JSON, prints its issuer, and ends with stdin.
// Whoever `login_hint` names, or else alice, is logged in at once and agrees to everything.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const { clients, groups, alwaysRefreshes } = JSON.parse(process.argv[2]);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "read", "write"],
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, token) => ({ groups: groups[token.accountId ?? token.clientId] }),
  rotateRefreshToken: true,
  ...(alwaysRefreshes && { issueRefreshToken: () => true }),
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ audience, scope: "read write", accessTokenFormat: "jwt" }),
    },
  },
});

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = params.login_hint ?? "alice";
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
server.on("request", (request, response) => (request.url.startsWith("/interaction/") ? agree : serve)(request, response));
process.stdin.on("end", () => process.exit()).resume();
console.log(`issuer ${issuer}`);
