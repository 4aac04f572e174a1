"""The table of events that every recommender is made from, and which of its rows are duplicates."""
