"""Results as text, JSON, Markdown and HTML. Names from an artifact or a test stay text in all of them."""
