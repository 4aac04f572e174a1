"""The methods that the tests of every public call run on. `test_custom.py` checks each of the other scorers too."""

METHODS = ("auto", "neighbours", "als", "two-tower", "sequence", "popular")
