"""Log formats. A record is one line of text or JSON, so that a client's text can never forge another record."""

import json
import logging
import re
import textwrap
from datetime import datetime
from typing import Any


def configure_logging(log_format: str, verbose: bool) -> None:
    """Log to standard error in `log_format`, "text" or "json". With `verbose`, successful reads are logged too."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("shapedex").setLevel(logging.DEBUG if verbose else logging.INFO)


class TextFormatter(logging.Formatter):
    """Formats a record as its time, level and message, then `key=value` for each item of its `fields` attribute."""

    def format(self, record: logging.LogRecord) -> str:
        fields = (f"{key}={_quote_value(value)}" for key, value in getattr(record, "fields", {}).items())
        lines = [" ".join([_format_time(record), record.levelname, record.getMessage(), *fields])]
        if record.exc_info:
            lines += textwrap.indent(self.formatException(record.exc_info), "    ").split("\n")
        return "\n".join(map(_escape_unprintable, lines))


class JsonFormatter(logging.Formatter):
    """Formats a record as an ASCII JSON object with `time`, `level`, `message` and the items of its `fields`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": _format_time(record), "level": record.levelname, "message": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


def _format_time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")


def _quote_value(value: Any) -> str:
    return str(value) if re.fullmatch(r"[\w.:-]+", str(value)) else json.dumps(value, ensure_ascii=False)


def _escape_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
