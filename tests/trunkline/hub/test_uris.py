"""Which URIs clash, and where each leads."""

import pytest

from trunkline.hub.uris import Owners, alias, original, server_in, updated_under

BOTH = ["a", "b"]


def owners(resources=None, templates=None):
    known = Owners()
    known.note_resources(resources or {}, BOTH)
    known.note_templates(templates or {}, BOTH)
    return known


def link(known, server, uri):
    return known.as_link(server, uri, BOTH, is_sure=True)


@pytest.mark.parametrize("server", ["b", "my db/2 {é}%20"])
@pytest.mark.parametrize("uri", ["db://schema", "file:///a%20b?c#d", "trunkline://x/y:z", ""])
def test_an_alias_gives_back_its_server_and_uri(server, uri):
    assert (server_in(alias(server, uri)), original(alias(server, uri))) == (server, uri)


def test_a_uri_stays_with_the_server_that_the_client_first_saw_it_with():
    known = owners({"b": ["x:listed"]})
    assert link(known, "b", "x:linked") == "x:linked"
    known.note_resources({"a": ["x:listed", "x:linked"]}, BOTH)
    for uri in ("x:listed", "x:linked"):
        assert (known.owner(uri, BOTH), known.as_listed("a", uri, BOTH)) == ("b", alias("a", uri))
    known.note_resources({"b": []}, BOTH)
    assert (known.owner("x:listed", BOTH), known.owner("x:linked", BOTH)) == ("a", "b")
    assert known.owner("x:linked", ["a"]) == "a"


def test_two_links_to_an_unlisted_uri_each_lead_to_their_own():
    known = owners()
    assert [link(known, it, "x:1") for it in "bab"] == ["x:1", alias("a", "x:1"), "x:1"]
    assert known.as_link("a", "x:2", BOTH, is_sure=False) == alias("a", "x:2")


def test_a_web_address_and_the_link_of_a_server_without_resources_stay():
    known = owners({"a": ["x:1", "https://both"], "b": ["https://both"]})
    assert [link(known, it, "https://page") for it in BOTH] == ["https://page"] * 2
    assert link(known, "b", "https://both") == alias("b", "https://both")
    assert (link(known, "c", "x:1"), known.owner("x:1", BOTH)) == ("x:1", "a")


def test_a_server_cannot_write_an_alias_of_another():
    forged = alias("a", "x:1")
    known = owners({"b": [forged]}, {"b": [forged]})
    exposed = known.as_listed("b", forged, BOTH), known.as_template("b", forged), link(known, "b", forged)
    assert set(exposed) == {alias("b", forged)}


@pytest.mark.parametrize(
    ("first", "second", "clashes"),
    [
        ("db://{table}", "db://{name}", True),
        ("db://users/{id}", "db://{table}/{id}", True),
        ("db://{table}/{id}", "db://users/{id}", True),
        ("git://{repo}/issues/{n}", "git://{repo}/pulls/{n}", False),
        ("db://{table}", "file:///{path}", False),
    ],
)
def test_a_template_that_could_lead_to_an_earlier_server_gets_an_alias(first, second, clashes):
    known = owners(templates={"a": [first], "b": [second]})
    assert known.as_template("a", first) == first
    assert known.as_template("b", second) == (alias("b", second) if clashes else second)


def test_a_template_clashes_with_another_servers_resource():
    known = owners({"b": ["db://schema"]}, {"a": ["db://{table}"]})
    assert known.as_template("a", "db://{table}") == alias("a", "db://{table}")
    assert [known.owner(it, BOTH) for it in ("db://schema", "db://users")] == ["b", "a"]


def test_an_update_of_a_part_keeps_the_alias():
    watched = alias("b", "file:///dir")
    assert [updated_under(watched, f"file:///dir{it}") for it in ("", "/f", "t")] == [
        watched,
        f"{watched}/f",
        None,
    ]
