"""Programs that run beside each compile. They import the standard library alone."""
