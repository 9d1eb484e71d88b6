"""Benchmarks for any OpenAI-compatible server. docs/measuring.md is the manual."""
