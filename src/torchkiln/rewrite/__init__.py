"""Edits to wheels and the files in them, shared by repair and packaging."""
