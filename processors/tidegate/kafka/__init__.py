"""The cluster: connections, topics, ACLs and the schema registry."""
