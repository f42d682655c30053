"""The cache on disk: its format, writer, reader and checks. docs/cache-format.md describes the layout."""
