"""The search over decoding paths: one engine, and the methods that write texts with it."""
