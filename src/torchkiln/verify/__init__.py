"""Run a wheel: probes that use it as a consumer would, and upstream's own tests."""
