"""Fabric: pipelines, notebooks and Spark jobs."""
