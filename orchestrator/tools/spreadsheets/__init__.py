"""Reads CSV files, workbooks and their dates as people save them."""
