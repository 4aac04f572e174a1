"""The vectors that a model gives out: of items, of users, and the space that they lie in."""
