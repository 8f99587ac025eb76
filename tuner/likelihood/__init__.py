"""Maximum-likelihood estimation from the innovations of any filter."""
