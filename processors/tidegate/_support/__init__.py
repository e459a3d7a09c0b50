"""Helpers that several packages share, and that know nothing of Tidegate's domain."""
