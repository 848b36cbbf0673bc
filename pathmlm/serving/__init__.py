"""The HTTP server: `requests` are checked, wait in the `batcher`, and are answered by the `app`."""
