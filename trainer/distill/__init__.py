"""The loss, and the teacher distributions that feed it."""
