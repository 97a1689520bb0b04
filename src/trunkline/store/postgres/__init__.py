"""What the replicas of a team share, in PostgreSQL. It needs the extra `postgres`."""
