"""Comments and tags from PostgreSQL to the marts, and the file edits that they take."""
