"""Fabric: pipelines, notebooks, Spark jobs and SQL endpoints."""
