"""The Cloud TPU API: queued resources and plain nodes."""
