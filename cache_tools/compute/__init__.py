"""The torch code that the teacher and the trainer share. Importing these modules imports torch."""
