"""From files and hub sets to numbered records."""
