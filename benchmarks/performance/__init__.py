"""Tidegate's speed and memory, beside its peers. docs/reference/performance.md gives the method."""
