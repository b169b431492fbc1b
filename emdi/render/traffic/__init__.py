"""The operator's page."""

from emdi.render.traffic.server import serve

__all__ = ["serve"]
