// A server on the TypeScript SDK, over HTTP with sessions. Its log goes on the session's standing stream.
import { randomUUID } from "node:crypto";
import { existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const file = (name) => join(process.argv[2], name);
const sessions = new Map();

async function openSession() {
  const server = new McpServer({ name: "ts-server", version: "1" }, { capabilities: { logging: {} } });
  server.registerTool("chatter", {}, async () => {
    for (let line = 1; line <= 200; line++) {
      await server.sendLoggingMessage({ level: "info", data: `private line ${line}` });
    }
    return { content: [] };
  });
  server.registerTool("hold", {}, async () => {
    writeFileSync(file("held"), "");
    while (!existsSync(file("go"))) await setTimeout(5);
    return { content: [{ type: "text", text: "released" }] };
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await openSession());
  await transport.handleRequest(request, response);
}).listen(0, "127.0.0.1");
