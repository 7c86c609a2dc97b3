"""The runtimes that execute a run's networks: torch and ONNX Runtime."""
