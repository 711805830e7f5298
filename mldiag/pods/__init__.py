"""What runs inside a wrapped pod. Submitted pods name this package, so its path must not change."""
