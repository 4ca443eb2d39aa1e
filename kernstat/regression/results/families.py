"""A family as plain data."""

from __future__ import annotations

from typing import Any

_LINK_ARGUMENTS = {
    "power": "power",
    "negativebinomial": "alpha",
    "nbinom": "alpha",
    "cdflink": "dbn",
}


def pack_family(family: Any) -> dict[str, Any]:
    """Return a family as plain data. A link that statsmodels does not have is kept whole."""
    link = type(family.link)
    standard = link.__module__.startswith("statsmodels.")
    argument = _LINK_ARGUMENTS.get(link.__name__.lower()) if standard else None
    return {
        "name": type(family).__name__,
        "arguments": [float(family.alpha)] if hasattr(family, "alpha") else [],
        "link": (link.__name__, [getattr(family.link, argument)] if argument else []),
        "functions": {} if standard else {"link": family.link},
    }


def unpack_family(state: dict[str, Any]) -> Any:
    """Return the family that `pack_family` stored."""
    from statsmodels.genmod.families import family, links

    name, arguments = state["link"]
    link = state["functions"].get("link") or _subclass(links, name, links.Link)(*arguments)
    kind = _subclass(family, state["name"], family.Family)
    return kind(link, *state["arguments"], check_link=False)


def _subclass(module: Any, name: str, base: type) -> Any:
    """Return a class by name. A file must not reach whatever else the module holds."""
    found = vars(module).get(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"statsmodels has no {base.__name__.lower()} {name!r}.")
    return found
