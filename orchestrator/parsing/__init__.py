"""Reads what comes from outside, within limits: files, JSON bodies, their fields and free text."""
