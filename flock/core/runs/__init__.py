"""Starting, following, answering and cancelling a flock's runs."""
