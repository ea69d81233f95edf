"""Transformations of a CSV text to the dialects that spreadsheets and other programs write."""

import re


def to_european_csv(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";"))


CSV_VARIANTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": to_european_csv,
    "decimal commas and tabs": lambda text: to_european_csv(text).replace(";", "\t"),
    "quoted decimal commas": lambda text: re.sub(r"[^;\n]+", r'"\g<0>"', to_european_csv(text)).replace(";", ","),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Leaves of 2024\n\n" + text,
    "padded title": lambda text: "Leaves" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "export preamble": lambda text: "# Exported: 2024-05-01\nSource:,herbarium\n\n" + text,
    "separator line": lambda text: "sep=;\n" + to_european_csv(text),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n", 2) + ",,\n\n",
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "typographic minus": lambda text: text.replace("-1", "−1"),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "combined": lambda text: "\ufeffLeaves, 2024\r\n\r\n" + to_european_csv(text).replace("\n", "\r\n\r\n"),
}
