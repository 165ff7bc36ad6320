"""Living in the host's process without harming it."""
