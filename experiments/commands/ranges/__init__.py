"""The `ranges` command: miss distance against launch range."""
