"""The OpenAPI document as a page. The usual viewers for one load their scripts from other hosts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.api.description import describe_api
from mldiag.console.request_context import Visiting

router = APIRouter()


@router.get("/reference")
async def reference(visit: Visiting) -> Response:
    document = describe_api(visit)
    subjects: dict[str, list[dict[str, Any]]] = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            subject = subjects.setdefault(operation["tags"][0].capitalize(), [])
            subject.append({**operation, "method": method.upper(), "path": path})
    return visit.page("api_reference.html", {"document": document, "subjects": subjects, "words": _words})


def _words(schema: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    """A type in short, as pieces of text with the name of the shape that each stands for."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [(name, name)]
    if "anyOf" in schema:
        return [piece for each in schema["anyOf"] for piece in [(" | ", None), *_words(each)]][1:]
    if "enum" in schema:
        return [(" | ".join(f'"{each}"' for each in schema["enum"]), None)]
    if schema.get("items"):
        return [("[", None), *_words(schema["items"]), ("]", None)]
    if isinstance(schema.get("additionalProperties"), dict):
        return [("{name: ", None), *_words(schema["additionalProperties"]), ("}", None)]
    return [(schema.get("type", "any"), None)]
