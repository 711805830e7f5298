"""The store's file formats, and where each file lies (docs/reference/store-format.md)."""
