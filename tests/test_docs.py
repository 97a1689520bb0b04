"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]


@cache
def read(page):
    """The page's link targets, and its headings' anchors as GitHub makes them."""
    targets, anchors, seen = [], set(), Counter()
    tokens = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    for before, token in pairwise(tokens):
        parts = token.children or []
        targets += [
            it.attrs.get("href") or it.attrs["src"] for it in parts if it.type in ("link_open", "image")
        ]
        if before.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(it.content for it in parts).lower()).replace(" ", "-")
            anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return targets, anchors


def broken_links(page):
    for target in read(page)[0]:
        url = urlsplit(target)
        if url.scheme:
            continue
        path = (page.parent / unquote(url.path)).resolve() if url.path else page
        names_heading = url.fragment and path.suffix == ".md"
        if not path.exists() or (names_heading and unquote(url.fragment) not in read(path)[1]):
            yield target


def test_every_link_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    assert ROOT / "docs/guides/editor.md" in pages
    assert [f"{page.relative_to(ROOT)}: {target}" for page in pages for target in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `run` command's flags\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n\n# Top\n\n[a](other.md#the-run-commands-flags) [b](#top-1)\n"
        "[c](https://example.com) `[d](code)` [e](other.md#comment) ![f](gone.png)\n\n"
        "| Table |\n|---|\n| [g](#bottom) |\n"
    )
    assert list(broken_links(page)) == ["other.md#comment", "gone.png", "#bottom"]
