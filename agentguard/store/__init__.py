"""What is kept on disk, and the queries that every reader shares."""
