"""Upstream's tests: collect, run under supervision, judge and remember."""
