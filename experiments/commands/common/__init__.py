"""Helpers that several of the engagement's commands share."""
