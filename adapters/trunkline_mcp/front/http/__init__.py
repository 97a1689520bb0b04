"""The front on Streamable HTTP."""
