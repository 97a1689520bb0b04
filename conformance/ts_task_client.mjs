// Calls a tool as a task with the TypeScript SDK. Reads {entry, name} on stdin; prints what each call met.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const { entry, name } = await json(process.stdin);
const client = new Client({ name: "ts-client", version: "1" }, { capabilities: { elicitation: {} } });
const tasks = client.experimental.tasks;
const questions = [];
const notices = [];
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) => {
  questions.push(params);
  return { action: "accept", content: { interpretation: "snake" } };
});
client.setNotificationHandler(types.TaskStatusNotificationSchema, ({ params }) => notices.push(params));

async function follow(given, { cancels = false } = {}) {
  const met = { statuses: [] };
  for await (const message of tasks.callToolStream({ name, arguments: given })) {
    if (message.type === "taskCreated") {
      met.id = message.task.taskId;
      if (cancels) met.cancelled = (await tasks.cancelTask(met.id)).status;
    }
    if (message.task && message.task.status !== met.statuses.at(-1)) met.statuses.push(message.task.status);
    met.result ??= message.result;
    met.error ??= message.error?.message;
  }
  met.last = (await tasks.getTask(met.id)).status;
  met.isListed = (await tasks.listTasks()).tasks.some((it) => it.taskId === met.id);
  met.questions = questions.filter((it) => it._meta[types.RELATED_TASK_META_KEY].taskId === met.id);
  met.wasNotified = notices.some((it) => it.taskId === met.id);
  return met;
}

await client.connect(
  entry.url ? new StreamableHTTPClientTransport(new URL(entry.url)) : new StdioClientTransport(entry),
);
await client.listTools();
const [clear, ambiguous, withoutTasks] = await Promise.all([
  follow({ topic: "tides" }),
  follow({ topic: "python", ambiguous: true }),
  client.callTool({ name, arguments: { topic: "moss" } }).then((it) => it.content[0].text, String),
]);
const cancelled = await follow({ topic: "ice" }, { cancels: true });
await client.close();
console.log(JSON.stringify({ clear, ambiguous, cancelled, withoutTasks }));
