"""All the servers of one session, seen as one roster. Knows no transport."""
