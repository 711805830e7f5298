"""Shows the OpenAPI document as a page. The usual viewers for it load scripts from other hosts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.api.openapi import describe_api
from mldiag.console.request_context import Context

router = APIRouter()


@router.get("/reference")
async def reference(context: Context) -> Response:
    document = describe_api(context)
    subjects: dict[str, list[dict[str, Any]]] = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            subject = subjects.setdefault(operation["tags"][0].capitalize(), [])
            subject.append({**operation, "method": method.upper(), "path": path})
    return context.page(
        "api_reference.html", {"document": document, "subjects": subjects, "words": _type_text}
    )


def _type_text(schema: Mapping[str, Any]) -> list[tuple[str, str | None]]:
    """Describes a type briefly, as pieces of text, each with the name of the schema that it links to."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [(name, name)]
    if "anyOf" in schema:
        return [piece for each in schema["anyOf"] for piece in [(" | ", None), *_type_text(each)]][1:]
    if "enum" in schema:
        return [(" | ".join(f'"{each}"' for each in schema["enum"]), None)]
    if schema.get("items"):
        return [("[", None), *_type_text(schema["items"]), ("]", None)]
    if isinstance(schema.get("additionalProperties"), dict):
        return [("{name: ", None), *_type_text(schema["additionalProperties"]), ("}", None)]
    return [(schema.get("type", "any"), None)]
