from trunkline.redaction import REDACTOR


def test_only_the_difference_is_stored_and_no_secret(world, store):
    REDACTOR.add(["roster-secret-value"])
    same = {"same": {"description": "Left as it was."}}
    store.roster_changes.add("hub:1", same, same)
    store.roster_changes.add("hub:1", same, same | {"new": {"description": "Uses roster-secret-value."}})
    [change] = store.roster_changes.latest(9)
    assert [(it["name"], it["after"]) for it in change.tools] == [
        ("new", {"description": "Uses [redacted]."})
    ]
    assert b"Left as it was" not in world.stored_bytes()


def test_a_huge_change_is_counted_whole_and_kept_in_part(world, store):
    store.roster_changes.add("hub:1", {}, {f"t{n}": {"description": "x" * 5000} for n in range(1000)})
    [change] = store.roster_changes.latest(9)
    assert (change.counts["added"], len(change.tools)) == (1000, 200)
    assert ("after" in change.tools[0], "after" in change.tools[-1]) == (True, False)
    assert len(world.stored_bytes()) < 500_000


def test_a_store_that_cannot_be_written_is_only_logged(world, store, caplog):
    world.state.touch()
    store.roster_changes.add("hub:1", {}, {"new": {}})
    assert "not recorded" in caplog.text
