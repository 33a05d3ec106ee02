"""One module a command, named as it is typed. Each has a `command`, and is imported only when it is used."""
