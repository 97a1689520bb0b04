"""The operator's local page. See docs/page.md."""
