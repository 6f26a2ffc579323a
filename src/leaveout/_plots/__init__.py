"""Matplotlib drawings of plain arrays. Only `style.new_axes` touches pyplot."""
