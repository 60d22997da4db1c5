"""Runs `embedding` and `embedding_backward`, on dense cores as in TT-NN, or on sparse cores."""
