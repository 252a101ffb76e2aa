"""Prediction and diagnosis, for any process that supplies a mean field and its hypotheses."""
