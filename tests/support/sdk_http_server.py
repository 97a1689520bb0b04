"""The MCP SDK's own server on both HTTP transports, as an independent peer. Prints its port."""

import socket

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="ERROR")


@server.tool()
async def add(a: int, b: int, context: Context) -> str:
    await context.report_progress(1, 2)
    return str(a + b)


app = server.streamable_http_app()
app.router.routes.extend(server.sse_app().routes)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
