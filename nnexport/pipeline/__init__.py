"""The work of each command. Nothing is imported here, so that a command loads only the stages that it runs."""
