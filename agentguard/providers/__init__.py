"""The wire formats of model providers: requests, replies and usage."""
