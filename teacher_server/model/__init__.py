"""The teacher itself: its files, its output layer, and the engines that run it."""
