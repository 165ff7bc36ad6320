"""The databases beneath the store and the ledger."""
