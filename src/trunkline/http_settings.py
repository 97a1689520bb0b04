"""How uvicorn is set up, for the MCP front and the page alike."""

from typing import Any

import uvicorn


def http_settings(app: Any, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,  # Its own handlers would not redact.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
        **more,
    )
