"""The files that training scripts save: their weights, and what they say of the model. No code in them runs."""
