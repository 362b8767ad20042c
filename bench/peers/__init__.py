"""A night in real time, played to real orchestrators against the simulated Power BI."""
