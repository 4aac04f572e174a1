"""A saved recommender over HTTP. Nothing here is imported without the serve extra."""
