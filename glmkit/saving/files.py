"""Writing and reading the JSON file."""

from __future__ import annotations

import json
import os
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any

from glmkit.errors import GlmkitError, opening

FORMAT = 1


def write(path: Any, document: dict[str, Any]) -> Path:
    """The file takes the place of any earlier one only once it is whole."""
    lines = []
    for key, value in {**document, "checksum": _checksum(document)}.items():
        text = json.dumps(value, allow_nan=False)
        if key == "coefficients":
            text = "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        lines.append(f' "{key}": {text}')
    with opening(path, "write") as given:
        target = given.resolve()
        draft = target.parent / f".{uuid.uuid4().hex}.tmp"
        try:
            with draft.open("x", encoding="utf-8") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write("{\n" + ",\n".join(lines) + "\n}\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    return given


def read(path: Any) -> dict[str, Any]:
    with opening(path, "read") as given:
        content = given.read_bytes()
    if content.startswith(b"\x80"):
        raise GlmkitError(
            f"{path} is a pickle. If you trust it, open it with pickle.load, or with "
            "gk.upgrade_pickle if release 0.1.0 made it."
        )
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise GlmkitError(f"{path} is damaged, or is not a saved model: {error}.") from None
    if not isinstance(document, dict) or not {"glmkit", "format"} <= document.keys():
        raise GlmkitError(f"{path} is not a model that glmkit saved.")
    # A later format may be checked in another way.
    if document["format"] == FORMAT and document.pop("checksum", None) != _checksum(document):
        raise GlmkitError(f"{path} is damaged: it has changed since it was saved. Use a copy.")
    return document


def _checksum(document: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(document).encode())
