"""Power BI: semantic models and dataflows."""
