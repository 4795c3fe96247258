"""Showing things to people: texts in their language, templates, scripts, charts and typed values."""
