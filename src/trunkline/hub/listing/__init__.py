"""Repairs what servers list, so that no client or model provider refuses a merged list. No I/O."""
