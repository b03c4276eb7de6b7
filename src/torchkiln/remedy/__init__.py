"""From findings to the few steps that mend them, and the changes to an environment that carry those out."""
