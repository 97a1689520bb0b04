"""A hub for a client that calls tools itself, with its prompts, resources and notifications."""
