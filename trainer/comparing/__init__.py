"""Runs side by side: sweeps, tables, significance and the report."""
