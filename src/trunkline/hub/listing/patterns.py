"""Which of a schema's regular expressions JavaScript compiles, and which model providers take too."""

import re

_MOST_GROUPS = 200
# What regress takes and Node 22 does not: modifiers, a group's name used twice, and a repeated \b.
_NODE_REFUSES = re.compile(r"\(\?[-ims]+:|\(\?<(\w+)>.*\(\?<\1>|\\[bB][*+?{]", re.DOTALL)
_TOKEN = re.compile(r"\\.|\(\?<?[=!]|.", re.DOTALL)
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_RARE_ESCAPES = frozenset(f"\\{it}" for it in "123456789kpP")  # Backreferences and Unicode properties.


def compiles_in_javascript(pattern: str) -> bool:
    import regress  # Many servers have no pattern.

    if pattern.count("(") > _MOST_GROUPS or _NODE_REFUSES.search(pattern):
        return False
    try:
        regress.Regex(pattern, "u")
    except regress.RegressError:
        return False
    return True


def is_portable(pattern: str) -> bool:
    """Providers compile it with engines such as RE2 and Rust's, where a `[` in a class opens another."""
    is_in_class = False
    for token in _TOKEN.findall(pattern):
        if token in _RARE_ESCAPES or (token == "[" if is_in_class else token in _LOOKAROUNDS):
            return False
        is_in_class = token != "]" if is_in_class else token == "["
    return compiles_in_javascript(pattern)
