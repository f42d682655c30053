"""The network, and the two families that use it: students and mBART."""
