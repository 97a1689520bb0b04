"""One tiny round of the benchmarks that need no outside rival, so that the harness cannot rot."""

import json
from xml.etree import ElementTree

import pytest

from conformance.bench.__main__ import main
from conformance.bench.tables import MISSED, at_most, target_table

TINY = ["--rounds", "1", "--effort", "0.01"]


def test_a_run_saves_its_rounds_draws_them_and_rewrites_only_its_own_tables(tmp_path):
    saved, chart, page = (tmp_path / name for name in ("rounds.json", "chart.svg", "page.md"))
    untouched = "<!-- acp -->\nkept\n<!-- /acp -->\n"
    page.write_text(
        "".join(f"<!-- {it} -->\nstale\n<!-- /{it} -->\n" for it in ("stdio", "http")) + untouched
    )
    outputs = [f"--json={saved}", f"--chart={chart}", f"--update={page}"]
    status = main(["stdio", "http", *TINY, "--only", "floor,trunkline", *outputs])

    [figures] = json.loads(saved.read_text())["http"]["rounds"]
    assert list(figures) == ["Floor", "Trunkline", "Trunkline, 2026-07-28"]
    assert set(figures) < {it.text for it in ElementTree.parse(chart).iter()}
    text = page.read_text()
    assert text.count("| Trunkline ÷ Floor |") == 7
    assert "stale" not in text and text.endswith(untouched)
    assert status == (MISSED in text)


@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        (["acp", "--only", "trunkline"], "| Trunkline, with the config |"),
        (["scale", "--only", "calls"], "| Calls in flight, 1 and 10 |"),
        (["remote", "--only", "floor,trunkline"], "| Trunkline ÷ Floor |"),
        (["synced", "--only", "on stdio,an"], "| An engine's ÷ On stdio |"),
        (["changes"], "| A server adds a tool |"),
        (["checkpoints"], "| The first tool waits |"),
        (["oidc"], "| OIDC token ÷ Static token |"),
        (["launch", "--only", "floor,trunkline wrap"], "| Trunkline wrap --lazy ÷ Floor |"),
        (["search"], "| Plain FTS5 |"),
    ],
)
def test_a_section_runs(arguments, row, capsys):
    main([*arguments, *TINY])
    assert row in capsys.readouterr().out


def test_a_verdict_rests_on_ratios_within_rounds():
    # The ratio of the medians would be 1.
    rounds = [{"a": {"p50_us": a}, "b": {"p50_us": b}} for a, b in ((2, 1), (4, 2), (1, 4))]
    assert MISSED in target_table(rounds, [("a", "b", "p50_us", at_most(1.9))])
    assert "| met |" in target_table(rounds, [("a", "b", "p50_us", at_most(2))])
