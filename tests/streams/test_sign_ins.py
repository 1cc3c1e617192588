"""Sign-ins, as both drivers' readers see them."""

import json
from types import SimpleNamespace

from combk.streams.embedded import Engine
from combk.streams.kafka.reader import RecordBatch
from combk.streams.services.api.users import UsersView
from tests.support.cli import combk
from tests.support.partitions import Partitions
from tests.support.shops import START

ROWS = [
    {"user": "browser", "item": "a", "time": START},
    {"user": "bob", "item": "b", "time": START + 1},
    {"user": "ann", "previous": "browser", "type": "identify", "time": START + 2},
    {"user": "browser", "item": "c", "time": START + 3},
]


def test_a_run_knows_a_user_under_either_id_and_forgets_both(tmp_path):
    log, state, people = tmp_path / "log.jsonl", tmp_path / "state", tmp_path / "people.csv"
    people.write_text("user,city\nann,Quixotica\nbob,Ulm\n")

    def run(rows):
        log.write_text("".join(json.dumps(row) + "\n" for row in rows))
        combk("run", log, "--state", state, "--k", 2, "--w", 1, "--user-features", people)
        with Engine(state, read_only=True) as engine:
            users = engine.users(["ann", "browser"])
            return (
                len(set(users.keys)),
                users.states.histories.lengths.tolist(),
                set(engine.setup.user_features),
            )

    assert run(ROWS) == run(ROWS) == (1, [2, 2], {"ann", "bob"})
    assert run([{"user": "browser", "type": "forget", "time": START + 4}, ROWS[1]]) == (2, [0, 0], {"bob"})
    files = b"".join(file.read_bytes() for file in state.iterdir())
    assert [word for word in (b"Quixotica", b"browser") if word in files] == []


def test_the_apis_replica_follows_links_across_partitions(tmp_path):
    shop, view = Partitions(tmp_path), UsersView(tmp_path / "api")
    shop.send(*ROWS)
    shop.settle()
    rows = [row for store in shop.stores for row in store.scan(b"")] + [(b"abob", b"not a link")]
    view.take(RecordBatch("changelog", 0, [SimpleNamespace(key=key, value=value) for key, value in rows]))
    users, states = view.resolve(["browser", "ann", "bob", "stranger"])
    assert (users, sorted(view.ids())) == (["ann", "ann", "bob", "stranger"], ["ann", "bob"])
    assert states[0] == states[1] not in (states[2], None)
