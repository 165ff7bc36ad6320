"""Stop runaway agents, and price every step."""
