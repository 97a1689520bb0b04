"""The section `search`: how often tool search finds the right tool, beside two simpler rankers."""

import re
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from conformance.bench.tables import table
from trunkline.config.entries import ServerConfig
from trunkline.hub.naming import assign_names, wanted_name
from trunkline.hub.roster import Member, Roster, Route
from trunkline.hub.search.fields import STOP_WORDS
from trunkline.hub.search.index import ToolIndex

CARDS = 8
CONFIG = ServerConfig(command="never-started")


def read_catalogue():
    """Gives (server, definition) for each tool, and (query, tool's own name) for each query."""
    tools, queries = [], []
    for line in Path(__file__).with_name("search_catalogue.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            server = line.strip("[]")
        elif line and not line.startswith("#"):
            name, description, parameters, query = (part.strip() for part in line.split("|"))
            schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters.split()}}
            tools.append((server, {"name": name, "description": description, "inputSchema": schema}))
            queries.append((query, name))
    return tools, queries


def roster_of(tools):
    definitions = {(server, tool["name"]): tool for server, tool in tools}
    names = assign_names({key: wanted_name(*key) for key in definitions}, 64, ())
    routes = (
        Route(names[server, tool], Member(server, CONFIG, None), tool, definition, None)
        for (server, tool), definition in definitions.items()
    )
    return Roster(routes)


def substring_search(roster, query, limit):
    """The scorer of agentsam-sdk 2.5.0, with the server's name as the category."""
    query = query.lower()

    def score(route):
        name, server = route.name.lower(), route.member.name.lower()
        summary = (route.definition.get("description") or "").lower()
        whole = 100 * (query == name) + 30 * (query in name) + 15 * (query in summary)
        return whole + sum(
            8 * (word in name) + 4 * (word in summary) + 2 * (word in server) for word in query.split()
        )

    return [
        route.name for route in sorted(filter(score, roster.usable.values()), key=score, reverse=True)[:limit]
    ]


def plain_fts5_search(roster, query, limit):
    """BM25 with stemming and stop words, over split names, descriptions and parameter names."""
    words = [f'"{word}"' for word in re.findall(r"[^\W_]+", query.lower()) if word not in STOP_WORDS]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE tools USING fts5(name UNINDEXED, text, tokenize = porter)")
        for name, route in roster.usable.items():
            parts = [re.sub("(?<=[a-z])(?=[A-Z])", " ", name), route.definition.get("description") or ""]
            parts += route.definition["inputSchema"].get("properties", {})
            db.execute("INSERT INTO tools VALUES (?, ?)", (name, " ".join(parts)))
        statement = "SELECT name FROM tools WHERE tools MATCH ? ORDER BY rank LIMIT ?"
        return [name for (name,) in db.execute(statement, (" OR ".join(words) or '""', limit))]


def recall(search, roster, queries):
    """The shares of queries whose tool comes first, and among the cards."""
    first = among = 0
    for query, tool in queries:
        found = [roster.usable[name].tool for name in search(query, CARDS)]
        first += tool in found[:1]
        among += tool in found
    return first / len(queries), among / len(queries)


def measure(_):
    """One round is enough, since nothing here is timed."""
    tools, queries = read_catalogue()
    roster = roster_of(tools)
    with closing(ToolIndex()) as index:
        index.follow(roster)
        rankers = {
            "Substring scores": partial(substring_search, roster),
            "Plain FTS5": partial(plain_fts5_search, roster),
            "Trunkline": index.search,
        }
        return {name: recall(search, roster, queries) for name, search in rankers.items()}


def report(recalls):
    rows = ([name, *(f"{share:.0%}" for share in shares)] for name, shares in recalls.items())
    return [table(["", "Recall at 1", f"Recall at {CARDS}"], rows)]
