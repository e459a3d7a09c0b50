apiVersion: v2
name: tidegate
description: Tidegate's stages, notifier, HTTP API and console, on a Kafka cluster that you run.
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
