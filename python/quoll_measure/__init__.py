"""Instruments that measure any OpenAI-compatible server. docs/measuring.md is the manual."""
