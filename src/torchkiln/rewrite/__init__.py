"""Edits to wheels and the files in them, shared by wheel finishing and packaging."""
