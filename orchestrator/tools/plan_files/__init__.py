"""Writes about plans: a flowchart, a sample plan and the JSON Schema."""
