"""What the commands that train do, from a config to a scored model."""
