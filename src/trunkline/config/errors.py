"""What the config raises. It imports nothing, so any layer can catch it at no cost to start-up."""


class ConfigError(Exception):
    """A mistake in a config file or a flag. The message names the cause and the cure."""
