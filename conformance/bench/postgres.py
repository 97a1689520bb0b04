"""The section `postgres`: what a call costs with the ledger in PostgreSQL, beside SQLite."""

from functools import partial
from statistics import median

from conformance.bench.caller import MODERN, PHASE_SEC, calling
from conformance.bench.gateways import trunkline
from conformance.bench.plan import scratch_world
from conformance.bench.tables import HEADINGS, figure_table, figures, ratios, spread, table
from tests.support.postgres import Postgres, free_port, sql

KEYED = ", with a key"


def measure(plan):
    with Postgres() as cluster:
        turns = {
            store + suffix: partial(_turn, own_cluster, bool(suffix), PHASE_SEC * plan.effort)
            for suffix in ("", KEYED)
            for store, own_cluster in (("SQLite", None), ("PostgreSQL", cluster))
        }
        return plan.take_turns(turns)


def report(rounds):
    measures = "p50_us", "loaded_us"
    rows = (
        [
            f"PostgreSQL ÷ SQLite{suffix}",
            *(spread(ratios(rounds, f"PostgreSQL{suffix}", f"SQLite{suffix}", it)) for it in measures),
        ]
        for suffix in ("", KEYED)
    )
    plain, keyed = (median(figures(rounds, f"PostgreSQL{it}", "calls_a_second")) for it in ("", KEYED))
    return [
        figure_table(rounds),
        table(["", *(HEADINGS[it] for it in measures)], rows),
        f"**An estimate**, at half the measured rate to leave room: plan on {plain / 2:,.0f} calls a second "
        f"for each replica, or {keyed / 2:,.0f} if all have keys.",
    ]


def _turn(cluster, is_keyed, seconds):
    """On HTTP and without a session, as a team's replicas are called."""
    settings, port = {"store": cluster.new_database()} if cluster else {}, free_port()
    with (
        scratch_world() as world,
        calling(trunkline(world, port, **settings), world, port, MODERN) as running,
    ):
        _, caller = running
        caller.list_tools()
        caller.is_keyed = is_keyed
        timings = caller.time_calls(seconds)
    if cluster:  # A setting that was ignored would make this a second measure of SQLite.
        [(calls, keys)] = sql(
            settings["store"], "SELECT count(*), (SELECT count(*) FROM trunkline_keys) FROM trunkline_calls"
        )
        assert calls and keys == (calls if is_keyed else 0), (calls, keys)
    return timings
