"""A server on the Python SDK, whose `work` goes on until it is cancelled."""

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="ERROR")
cancelled = anyio.Event()


@server.tool()
async def work(context: Context) -> None:
    try:
        await context.report_progress(1)
        await anyio.sleep_forever()
    finally:
        cancelled.set()


@server.tool()
async def after() -> None:
    await cancelled.wait()


server.run()
