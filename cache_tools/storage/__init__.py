"""Files on this machine and at URLs: safe writes, temporary lists and reading ahead."""
