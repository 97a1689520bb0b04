"""Apart from `line_engine`, since an engine's head start must import next to nothing."""

from collections.abc import Collection, Sequence


def with_subcommand(argv: Sequence[str], subcommand: str, flags: Collection[str]) -> list[str]:
    """Put `subcommand` before the first of the engine's own `flags`, since a launcher's come earlier."""
    if subcommand in argv[1:]:
        return list(argv)
    place = next((index for index, word in enumerate(argv) if word.partition("=")[0] in flags), len(argv))
    return [*argv[:place], subcommand, *argv[place:]]
