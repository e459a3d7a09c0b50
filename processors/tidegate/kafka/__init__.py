"""Apache Kafka: connections, topics, and the loop that runs a stage."""
