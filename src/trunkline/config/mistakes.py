"""Turns a validation error into one line that a person can act on."""

from pydantic import ValidationError


def describe(error: ValidationError) -> str:
    mistakes = [
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}" if item["loc"] else item["msg"]
        for item in error.errors(include_url=False)[:3]
    ]
    return "; ".join(mistakes)
