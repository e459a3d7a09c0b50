"""The front door: HTTP and MCP, for programs that have no Kafka client."""
