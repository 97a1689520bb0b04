// Sends requests with the TypeScript SDK. Reads {entry, steps, answers, revision} on stdin; prints each outcome.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const { entry, steps, answers, revision } = await json(process.stdin);
const capabilities = { sampling: {}, elicitation: {} };
const client = new Client({ name: "ts-client", version: "1" }, { capabilities });
const calls = {
  handshake: async () => greeting,
  "tools/list": (params) => client.listTools(params),
  "tools/call": (params) => client.callTool({ ...params, _meta: { progressToken: "mine" } }),
  "resources/list": (params) => client.listResources(params),
  "resources/templates/list": (params) => client.listResourceTemplates(params),
  "resources/read": (params) => client.readResource(params),
  "prompts/list": (params) => client.listPrompts(params),
  "prompts/get": (params) => client.getPrompt(params),
  "completion/complete": (params) => client.complete(params),
};

let heard, greeting;
// The SDK has no setting for the revision that it asks for.
const request = client.request.bind(client);
client.request = async (message, ...rest) => {
  if (message.method !== "initialize") return request(message, ...rest);
  message.params.protocolVersion = revision ?? message.params.protocolVersion;
  return (greeting = await request(message, ...rest));
};
for (const schema of [types.CreateMessageRequestSchema, types.ElicitRequestSchema]) {
  client.setRequestHandler(schema, ({ method, params }) => {
    heard.push(params);
    return answers[method];
  });
}
// Not `onprogress`, which misses a notification that comes in the same read as the result.
client.setNotificationHandler(types.ProgressNotificationSchema, ({ params }) => heard.push(params));

const Remote = entry.type === "sse" ? SSEClientTransport : StreamableHTTPClientTransport;
await client.connect(entry.url ? new Remote(new URL(entry.url)) : new StdioClientTransport(entry));
const outcomes = [];
for (const [method, params] of steps) {
  heard = [];
  const outcome = await calls[method](params).then(
    (result) => ({ result }),
    ({ code, message }) => ({ error: { code, message } }),
  );
  outcomes.push({ ...outcome, heard });
}
await client.close();
console.log(JSON.stringify(outcomes));
