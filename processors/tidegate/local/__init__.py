"""What runs Tidegate on one machine: a broker, a chat model, the example shop and the demo."""
