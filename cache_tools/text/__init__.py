"""Languages, a teacher's tokens, and the ways that a teacher ends a target."""
