"""Forward job runs from SQL Server, and write refreshes back to it."""
