"""Renders templates off the event loop, which also hosts the sessions."""

import asyncio
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Template


def _template(name: str) -> "Template":
    # Imported at the first page: most servers never show one, and a command is waiting for their start.
    from turnkeeper.server.console.templating import environment

    return environment.get_template(f"{name}.html")


async def render(name: str, **context: Any) -> str:
    return await asyncio.to_thread(lambda: _template(name).render(context))


async def render_regions(name: str, **context: Any) -> dict[str, str]:
    """Render each block of a view's template, for the page's region of the same name."""

    def regions() -> dict[str, str]:
        template = _template(name)
        return {
            region: "".join(block(template.new_context(context))) for region, block in template.blocks.items()
        }

    return await asyncio.to_thread(regions)
