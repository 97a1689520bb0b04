// Makes `first`, then `call` twice at once with the TypeScript SDK. Only one lets progress reset its timeout.
// The user answers, and the file `blocker` is removed, only once the other has timed out.
// Reads {entry, first, call, answer, blocker} on stdin; prints how each ended, and the progress.
import { rmSync, writeFileSync } from "node:fs";
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const { entry, first, call, answer, blocker } = await json(process.stdin);
const client = new Client({ name: "ts-client", version: "1" }, { capabilities: { elicitation: {} } });
const { promise: overdue, resolve: passDeadline } = Promise.withResolvers();
client.setRequestHandler(ElicitRequestSchema, () => overdue.then(() => answer));
await client.connect(new StdioClientTransport(entry));
await client.listTools();
writeFileSync(blocker, "");
await client.callTool(first);

const heard = [];
const ask = (options) =>
  client.callTool(call, undefined, { timeout: 5000, ...options }).then(
    ({ isError }) => (isError ? "error" : "ok"),
    ({ message }) => message,
  );
const patient = ask({ resetTimeoutOnProgress: true, onprogress: (it) => heard.push(it) });
const impatient = await ask({ onprogress: () => {} });
rmSync(blocker, { force: true });
passDeadline();
console.log(JSON.stringify({ impatient, patient: await patient, heard }));
await client.close();
