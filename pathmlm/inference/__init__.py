"""What `generate`, `eval` and the teacher share: loading, batching, several devices and resumable output."""
