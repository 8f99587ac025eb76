"""Pages, tables and figures, and the files that they become. It knows of no command."""
