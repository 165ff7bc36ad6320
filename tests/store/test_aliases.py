"""A ledger knows a label's value by a hash, and runs may know it by a pseudonym."""

from agentguard.cost.budgets import hash_label
from tests.support.records import Script

ON_EACH_DATABASE = True


def test_a_ledgers_hash_is_named_as_the_runs_show_it_and_is_not_stored(recorder, stored, holds):
    values = ["acme", "only.in.this.test@example.com"]  # Other tests share the server's log.
    runs = [Script(recorder, labels={"customer": value}).end() for value in values]
    store, hashes = stored(), [hash_label(value) for value in values]
    shown = [store.run(run.id).labels["customer"] for run in runs]

    named = store.name_hashes("customer", [*hashes, hash_label("nobody")])

    assert named == dict(zip(hashes, shown, strict=True))
    assert shown[1] != values[1]
    assert not holds(hashes[1], values[1])
