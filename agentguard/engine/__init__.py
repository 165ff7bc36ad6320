"""The rules and the records that they produce. No I/O, no framework, no clock of its own."""
