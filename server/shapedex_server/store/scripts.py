"""The SQL files that define a store."""

import re
from functools import cache
from importlib.resources import files

_MACRO = re.compile(r"MACRO (\w+)\(([\w, ]*)\) AS\s+(.*?);\n", re.DOTALL)


def read_script(name: str) -> str:
    """Return the text of `name`, one of this package's SQL files."""
    return files("shapedex_server.store").joinpath(name).read_text("utf-8")


@cache
def read_macros() -> str:
    """Return macros.sql with each call of an earlier macro inlined.

    DuckDB cannot resolve such a call when the file is attached under an alias. Its arguments must have no parentheses.
    """
    script = read_script("macros.sql")
    for name, parameters, body in _MACRO.findall(script):
        script = _inline_macro(script, name, parameters.split(", "), body)
    return script


def _inline_macro(script: str, name: str, parameters: list[str], body: str) -> str:
    def expand_call(call: re.Match[str]) -> str:
        arguments = dict(zip(parameters, call[1].split(", "), strict=True))
        return "(" + "".join(arguments.get(token) or token for token in re.split(r"('[^']*'|\w+)", body)) + ")"

    return re.sub(rf"(?<!MACRO )\b{name}\(([^()]*)\)", expand_call, script)
