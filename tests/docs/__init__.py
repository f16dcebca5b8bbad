"""Checks the manual: runs the commands that its pages show, and follows its links."""
