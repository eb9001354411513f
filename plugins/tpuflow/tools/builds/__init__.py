"""Which commit and image a run tests, and which lie between two builds."""

from tpuflow.tools.builds.resolver import BuildResolver

__all__ = ["BuildResolver"]
