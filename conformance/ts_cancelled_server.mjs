// A server on the TypeScript SDK, whose `work` returns a result as soon as it is cancelled.
import { once } from "node:events";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";

const server = new McpServer({ name: "ts-server", version: "1" });
const { promise: cancelled, resolve } = Promise.withResolvers();
server.registerTool("work", {}, async ({ signal, sendNotification, _meta }) => {
  const aborted = once(signal, "abort");
  await sendNotification({ method: "notifications/progress", params: { ..._meta, progress: 1 } });
  resolve(await aborted);
  return { content: [] };
});
server.registerTool("after", {}, () => cancelled.then(() => ({ content: [] })));
await server.connect(new StdioServerTransport());
