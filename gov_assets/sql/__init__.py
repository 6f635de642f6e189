"""One statement of SQL, and what it reads, writes and does."""
