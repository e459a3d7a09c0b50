"""Write a desk's tools from what a target publishes, and see whether they still fit it."""
