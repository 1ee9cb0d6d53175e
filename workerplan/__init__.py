"""workerplan."""
