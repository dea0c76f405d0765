"""Finding text in a report that did not come from the catalogue, and so cannot be translated."""

import re

_WORDS = re.compile(r"[A-Za-z]{2,},? [a-z]{2,}\b")
_HEADING = re.compile(r"[A-Z][a-z]+\.?")
# Users' own text, which is quoted, and commands to type.
_VERBATIM = ("'", '"', "leakgauge ")
_NOT_TEXT = {"provenance", "messages", "protected_unit", "png"}


def texts_without_key(report):
    """Each such text in the content of a report.json, with its pointer or its message's key."""
    messages = report.get("messages", {})
    found = [
        (pointer, text)
        for pointer, text in _strings(report, "")
        if pointer not in messages and (_is_prose(text) or _HEADING.fullmatch(text))
    ]
    for message in messages.values():
        found += [(key, text) for key, text in _plain_values(message, "") if _is_prose(text)]
    # A release check's title is the user's.
    own = "/title" if report["provenance"].get("command") == "check" else None
    return [(place, text) for place, text in found if place != own]


def _is_prose(text):
    return bool(_WORDS.search(text)) and not text.startswith(_VERBATIM)


def _strings(value, pointer):
    if isinstance(value, str):
        yield pointer, value
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from _strings(item, f"{pointer}/{at}")
    elif isinstance(value, dict):
        for name in value.keys() - _NOT_TEXT:
            inner = f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"
            if pointer.endswith("/threat_model"):
                # Headings are in lower case, and are shown capitalised.
                yield f"key:{inner}", name.capitalize()
            yield from _strings(value[name], inner)


def _plain_values(value, key):
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _plain_values(item, key)
    # The names of settings are those of the provenance.
    elif isinstance(value, dict) and value["key"] != "compare.warning.setting":
        yield from _plain_values(list(value["values"].values()), value["key"])
