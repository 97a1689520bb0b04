"""What is known of each host, and how its files are read. `known.py` has the facts."""
