"""Token counts, prices and reservations."""
