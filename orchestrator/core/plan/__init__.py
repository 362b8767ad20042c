"""The plan's types, names and calendars, and the graph made from them."""
