"""Facts and a policy in, findings out. Nothing here reads a file."""
