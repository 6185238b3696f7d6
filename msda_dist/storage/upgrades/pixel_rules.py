"""The pixel rules in manifests and in models' descriptions."""

from typing import Any


def upgrade_pixel_rule(stored: Any) -> Any:
    """Return the fields of a `PixelRule`, given a stored `pixels` that may be absent or null.

    The first release stored no rule: it kept the top 8 of 16 bits and ignored colour profiles.
    Some later models list their sources' levels after the target's, which are the ones in use.
    """
    if stored is None:
        return {"top_byte": True}
    try:
        first_by_kind: dict[str, Any] = {}
        for levels in stored["found"]:
            first_by_kind.setdefault(levels[0], levels)
    except (LookupError, TypeError):  # Validation names the damage.
        return stored
    return {**stored, "found": list(first_by_kind.values())}


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Give every domain a pixel rule. Damage is left for validation to name."""
    domains = stored.get("domains")
    for domain in domains.values() if isinstance(domains, dict) else ():
        if isinstance(domain, dict):
            domain["pixels"] = upgrade_pixel_rule(domain.get("pixels"))
    return stored
