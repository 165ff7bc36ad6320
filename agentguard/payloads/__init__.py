"""A span's text on its way from the agent, through the scrubbing worker, to the disk."""
