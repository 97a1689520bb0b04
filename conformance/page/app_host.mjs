// A small host of MCP Apps, on the official SDK. The test carries its messages to and from a server on stdio.
import { Client } from "@modelcontextprotocol/client";
import {
  AppBridge,
  PostMessageTransport,
  RESOURCE_MIME_TYPE,
  getToolUiResourceUri,
  isToolVisibilityAppOnly,
  isToolVisibilityModelOnly,
} from "@modelcontextprotocol/ext-apps/app-bridge";

const identity = { name: "app-host", version: "1" };
const capabilities = { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } } };
const client = new Client(identity, { capabilities });
const transport = {
  async start() {},
  async close() {},
  send: (message) => window.toServer(JSON.stringify(message)),
};
let tools;

window.fromServer = (line) => transport.onmessage(JSON.parse(line));

// Returns the names of the tools that a model would be given.
window.connect = async () => {
  await client.connect(transport);
  ({ tools } = await client.listTools());
  return tools.filter((tool) => !isToolVisibilityAppOnly(tool)).map((tool) => tool.name);
};

// Calls a tool as a model would, and shows its page.
window.show = async (name) => {
  const uri = getToolUiResourceUri(tools.find((tool) => tool.name === name));
  const [page] = (await client.readResource({ uri })).contents;
  if (page.mimeType !== RESOURCE_MIME_TYPE) throw new Error(`${uri} is ${page.mimeType}`);
  const frame = Object.assign(document.createElement("iframe"), { name, width: 560, height: 640 });
  frame.sandbox = "allow-scripts";
  document.body.append(frame);

  const bridge = new AppBridge(null, identity, { serverTools: {} });
  // The specification has a host check an app's call against the list, so an unlisted name would not do.
  bridge.oncalltool = (params) => {
    const tool = tools.find((it) => it.name === params.name);
    if (!tool || isToolVisibilityModelOnly(tool)) throw new Error(`No tool ${params.name} for apps`);
    return client.callTool(params);
  };
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = page.text;
  await initialized;
  await bridge.sendToolInput({ arguments: {} });
  const result = await client.callTool({ name, arguments: {} });
  await bridge.sendToolResult(result);
  return result.structuredContent;
};
