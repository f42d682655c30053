"""Self-contained HTML reports: their frame, and their charts."""
