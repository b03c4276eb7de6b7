"""Bytes to facts. Nothing here judges, runs or installs what it reads."""
