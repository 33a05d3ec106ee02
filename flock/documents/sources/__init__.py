"""Where files come from: a folder on this machine, or one in Google Drive."""
