"""Read, check and edit plan files, and discover what Power BI holds."""
