"""A named client's own login at a team's gateway: what the two say, and each one's half."""
