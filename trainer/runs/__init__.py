"""A run's folder, and the records that it keeps."""
