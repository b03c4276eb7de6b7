"""Build on a base wheel: its CPU libraries are kept, and only what the device needs is compiled."""
