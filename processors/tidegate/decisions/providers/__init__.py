"""The built-in providers, bar the local one. Settings choose among them."""
