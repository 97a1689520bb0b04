from trunkline.store import results


async def test_only_so_many_short_records_stay_in_memory_and_the_rest_come_from_the_store(store, monkeypatch):
    monkeypatch.setattr(results, "_MOST_HELD", 2)
    for ref in "abc":
        store.results.put_json("owner", ref, {"ref": ref})
    assert [store.results.holds("owner", ref) for ref in "abc"] == [False, True, True]
    assert await store.results.get_json("owner", "a") == {"ref": "a"}
