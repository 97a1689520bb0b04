from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from conformance.bench.search import read_catalogue, recall, roster_of
from trunkline.hub.roster import Roster
from trunkline.hub.search import index as index_module
from trunkline.hub.search.fields import words_of
from trunkline.hub.search.index import ToolIndex

TOOLS, QUERIES = read_catalogue()
ROSTER = roster_of(TOOLS)
ANY_TEXT = st.text(st.sampled_from("\"'*^:(){}-+ \0\ud800・文件İa") | st.integers(0, 0x10FFFF).map(chr))
ANY_JSON = st.recursive(
    st.none() | st.integers() | ANY_TEXT,
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["properties", "$defs", "enum", "title"]), inner)
    ),
    max_leaves=6,
)


def tool(name, description="", server="box", **more):
    return server, {"name": name, "description": description, **more}


@pytest.fixture(scope="module")
def catalogue():
    with closing(ToolIndex()) as index:
        index.follow(ROSTER)
        yield index


@pytest.fixture(scope="module")
def reused():
    with closing(ToolIndex()) as index:
        yield index


@pytest.fixture
def find(reused):
    def find(query, *tools):
        reused.follow(roster_of(tools))
        return reused.search(query, 8)

    return find


def test_recall_on_the_benchmark_holds(catalogue):
    first, among = recall(catalogue.search, ROSTER, QUERIES)
    assert first >= 0.65
    assert among >= 0.92


def test_words_are_cut_at_case_punctuation_and_script():
    assert words_of("getHTTPBody.v2") == ["gethttpbody", "get", "http", "body", "v2"]
    assert words_of("读取PDF文件夹") == ["读取", "pdf", "文件", "件夹"]


@pytest.mark.parametrize(
    "wanted",
    [
        tool("feedZebra"),
        tool("x", server="zebra-farm"),
        tool("x", title="Zebra"),
        tool("x", annotations={"title": "Zebra"}),
        tool("x", "Counts zebras."),
        tool("x", "Counts.\n\nEven a ZÉBRA."),
        tool("x", inputSchema={"properties": {"zebra_id": {}}}),
        tool("x", inputSchema={"properties": {"a": {"description": "A zebra"}}}),
        tool("x", inputSchema={"properties": {"a": {"items": {"anyOf": [{"enum": [1, "zebra"]}]}}}}),
        tool("x", inputSchema={"$defs": {"A": {"const": "zebra"}}}),
    ],
)
def test_every_part_of_a_tool_is_searched(find, wanted):
    assert find("the zebra", wanted, tool("other", "Feeds the horse.")) == list(roster_of([wanted]).usable)


@pytest.mark.parametrize(
    ("query", "description"),
    [
        ("folders", "A directory."),
        ("get rid of", "Deletes."),
        ("天气怎么样", "Weather."),
        ("weather", "查询天气预报"),
        ("熊猫在哪", "寻找大熊猫"),
        ("截个屏", "A screenshot."),
        ("熊", "寻找大熊猫"),
        ("giraffe", "A girafe."),
        ("girafef", "A giraffe."),
        ("火车站", "查询车站"),
        ("~/zoo/notes.md", "Reads a file."),
        ("看https://zoo.example/a?b=1", "Takes a URL."),
        ("hippo", "A hippopotamus."),
        ("sea horse", "A seahorse."),
        ("seahorse", "A sea horse."),
    ],
)
def test_other_wordings_find_a_tool(find, query, description):
    assert find(query, tool("x", description), tool("y", "Unrelated.")) == ["box__x"]


def test_own_words_beat_synonyms_and_names_beat_prose(find):
    assert find("erase", tool("a", "Delete."), tool("b", "Erase.")) == ["box__b", "box__a"]
    assert find("zebra", tool("a_horse", "Zebra."), tool("b_zebra", "Horse."))[0] == "box__b_zebra"


@pytest.mark.parametrize(
    ("query", "first"), [("zebra.md", "box__b"), ("zebra.com", "box__a"), ("Zebra.js", "box__a")]
)
def test_the_words_of_a_file_name_count_less_than_its_being_a_file(find, query, first):
    assert find(query, tool("a", "Zebra."), tool("b", "File."))[0] == first


@pytest.mark.parametrize("query", ["call users.info", "/users_info"])
def test_a_tools_name_is_not_taken_for_a_file_name(find, query):
    assert (
        find(query, tool("users_info"), tool("get_file_info", "A file or directory."))[0] == "box__users_info"
    )


def test_a_tool_gains_from_what_its_server_is_about(find):
    tools = [
        tool("add", server="a"),
        tool("add", server="b"),
        tool("x", "Zebra.", "b"),
        tool("y", server="a"),
    ]
    found = find("add a zebra", *tools)
    assert found.index("b__add") < found.index("a__add")


def test_an_exact_name_comes_first(find):
    tools = [tool("do", server="b"), tool("Do", server="a"), tool("b__do", server="a")]
    assert find("do", *tools)[:2] == ["b__do", "a__Do"]
    assert find("b__do", *tools)[:2] == ["b__do", "a__b__do"]
    assert find(" `B__DO` ", *tools)[:2] == ["a__b__do", "b__do"]


def test_ties_go_by_name_up_to_the_limit(find, reused):
    find("zebra", tool("z", "Zebra."))
    assert find("zebra", *(tool(name, "Zebra.") for name in "zcb")) == ["box__b", "box__c", "box__z"]
    assert reused.search("box__z", 1) == ["box__z"]
    assert reused.search("box__z", -1) == []


@pytest.mark.parametrize("query", ["", "the of", "qqqzzz", '"', "NOT *", "\0\ud800", "q" * 2**20], ids=len)
def test_a_query_without_a_known_word_finds_nothing(catalogue, query):
    assert catalogue.search(query, 8) == []


def test_syntax_and_bulk_are_only_text(catalogue):
    for query in ('zzz:"stash', "-stash^", "(stash\0", "stash " * 2**18):
        assert catalogue.search(query, 1) == ["git__git_stash"]


def test_keyword_stuffing_does_not_swamp_the_ranking(reused):
    words = " ".join(query for query, _ in QUERIES)
    stuffed = [
        tool(f"{words[start : start + 120]}", words[start:] * 50, "spam", inputSchema={"enum": words.split()})
        for start in range(0, 2000, 100)
    ]
    roster = roster_of(TOOLS + stuffed)
    reused.follow(roster)
    assert recall(reused.search, roster, QUERIES)[1] >= 0.85


def test_repeating_a_word_earns_nothing(find):
    assert find("zebra", tool("a", "zebra zebra"), tool("b", "zebra " * 30)) == ["box__a", "box__b"]


def test_huge_and_deep_definitions_are_cut_short(find):
    deep = {"description": "okapi"}
    for _ in range(150):
        deep = {"items": deep, "enum": ["x"]}
    tools = tool("a", "zebra " + "x " * 10**6 + "okapi"), tool("b", "zebra", inputSchema=deep)
    assert sorted(find("zebra", *tools)) == ["box__a", "box__b"]
    assert find("okapi", *tools) == []


def test_a_denied_tool_is_never_found(reused):
    reused.follow(ROSTER)
    reused.follow(Roster([replace(route, rule="deny") for route in ROSTER.routes.values()]))
    assert reused.search("git_stash", 8) == []


def test_only_changed_tools_are_read_again(find, monkeypatch):
    find("zebra", tool("a", "Zebra."), tool("b", "Zebra."))
    read, fields_of = [], index_module.fields_of
    monkeypatch.setattr(index_module, "fields_of", lambda route: read.append(route.tool) or fields_of(route))
    assert find("zebra", tool("a", "Zebra."), tool("b", "Horse.")) == ["box__a"]
    assert read == ["b"]


def test_it_moves_between_threads_and_is_empty_unless_open():
    index = ToolIndex()
    assert index.search("stash", 8) == []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(index.follow, ROSTER).result()
    assert index.search("stash", 8) == ["git__git_stash"]
    index.close()
    index.close()
    assert index.search("stash", 8) == []


@settings(max_examples=60)
@given(ANY_TEXT)
def test_any_text_is_a_query(catalogue, text):
    assert "git__git_stash" in catalogue.search(f"stash {text}", len(TOOLS))


@settings(max_examples=30)
@given(ANY_TEXT, ANY_JSON)
def test_any_definition_leaves_its_tool_findable(reused, text, odd):
    reused.follow(roster_of([tool("feed_zebra", text, title=odd, annotations=odd, inputSchema=odd)]))
    assert reused.search(f"zebra {text}", 8) == ["box__feed_zebra"]


@settings(max_examples=6)
@given(st.randoms(use_true_random=True))
def test_following_ranks_as_a_fresh_index_does(reused, random):
    tools = [
        (server, {**definition, "description": random.choice([definition["description"], "Read a file."])})
        for server, definition in random.sample(TOOLS, 60)
    ]
    with closing(ToolIndex()) as fresh:
        for index in (reused, fresh):
            index.follow(roster_of(tools))
        for query, _ in random.sample(QUERIES, 5):
            assert reused.search(query, 20) == fresh.search(query, 20)
