// The TypeScript SDK's own server on Streamable HTTP. Prints its port.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

// Every request with a session goes to the newest one, so that it is the SDK that refuses the others.
let newest;
const http = createServer(async (request, response) => {
  if (!request.headers["mcp-session-id"]) {
    newest = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
    await new McpServer({ name: "sdk", version: "1" }).connect(newest);
  }
  await newest.handleRequest(request, response);
});
http.listen(0, "127.0.0.1", () => console.log(http.address().port));
