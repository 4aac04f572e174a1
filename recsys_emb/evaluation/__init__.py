"""The proof: a model beside simple baselines, on rows that it was not fitted on."""
