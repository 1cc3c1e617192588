"""Drafts of the rules, with no shop."""

import msgspec
import pytest

from combk.streams.admin.drafts import RulesDraft, changes_between, tree_of
from combk.streams.records.rules import ShopRules, rules_of

START = "2027-01-09T08:00:00+01:00"
RULES = rules_of(
    {
        "time_zone": "Europe/Berlin",
        "pinned": ["a", "b"],
        "banned": ["c"],
        "where": {"price": {"max": 20}, "deal": True, "country": ["DE", "AT"]},
        "boost": {"category": {"toys": 1.5}},
        "max_changes": 0,
        "window": {"slots": {"1": "a"}, "shares": {"d": 0.2}, "hide_bought": "30d"},
        "shelves": {"mail": {"k": 5, "pinned": ["e"]}, "bare": {}},
        "campaigns": [{"name": "Winter", "shelves": ["mail"], "start": START, "banned": ["f"]}],
        "experiments": [{"name": "Test", "arms": {"combk": 0.9, "trending": 0.1}}],
    }
)


def drafted(values, rules=RULES):
    return RulesDraft().setting(values, rules)


@pytest.mark.parametrize(("before", "after"), [(ShopRules(), RULES), (RULES, ShopRules()), (RULES, RULES)])
def test_the_changes_between_two_documents_make_one_of_the_other(before, after):
    draft = drafted(
        {each.path: each.after for each in changes_between(tree_of(before), tree_of(after))}, before
    )
    stored = msgspec.json.decode(msgspec.json.encode(draft), type=RulesDraft)
    assert (stored.over(before).rules, stored.over(before).conflicts) == (after, [])


def test_a_change_that_is_taken_back_leaves_nothing():
    assert drafted({("pinned", "a"): None}).setting({("pinned", "a"): True}, RULES) == RulesDraft()
    added = drafted({("campaigns", "New"): {}, ("campaigns", "New", "pinned", "z"): True})
    assert added.setting({("campaigns", "New"): None}, RULES) == RulesDraft()


@pytest.mark.parametrize(
    ("ours", "theirs", "conflicts"),
    [
        ({("pinned", "x"): True}, {("pinned", "y"): True}, []),
        ({("k",): 9}, {("k",): 9}, []),
        ({("k",): 9}, {("k",): 8}, [False]),
        ({("campaigns", "Winter"): None}, {("campaigns", "Winter", "k"): 3}, [False]),
        ({("campaigns", "Winter", "k"): 3}, {("campaigns", "Winter"): None}, [True]),
    ],
)
def test_only_changes_to_the_same_thing_conflict(ours, theirs, conflicts):
    draft, published = drafted(ours), drafted(theirs).over(RULES).rules
    assert [each.is_orphan for each in draft.over(published).conflicts] == conflicts
    if conflicts == [False]:
        assert draft.insisting(*ours, published).over(published).conflicts == []


def test_while_a_scheduled_draft_runs_every_shelf_is_as_if_it_had_been_published():
    draft = drafted({("banned", "x"): True, ("window", "slots", "2"): "y", ("shelves", "mail", "k"): 4})
    published, scheduled = (
        each.over(RULES).rules for each in (draft, draft.scheduled("Sale", {"start": START}, RULES))
    )
    start = scheduled.campaigns[-1].span[0]
    for shelf in RULES.names:
        assert scheduled.of(shelf, start - 1) == RULES.of(shelf, start - 1)
        ours, theirs = scheduled.of(shelf, start), published.of(shelf, start)
        assert (set(ours.banned), ours.window, ours.k) == (set(theirs.banned), theirs.window, theirs.k)
    with pytest.raises(ValueError, match="can only add rules"):
        drafted({("pinned", "a"): None}).scheduled("Sale", {"start": START}, RULES)
