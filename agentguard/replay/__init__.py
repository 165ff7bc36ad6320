"""Try limits on past runs, through the same breakers that guard live ones."""
