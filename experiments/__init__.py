"""The commands, with their configs, storage and reports. The public names are in `kftune`."""
