"""From raw values to the indices that towers take."""
