"""Result directories, checkpoints, study ids and format migrations."""
