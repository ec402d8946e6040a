"""AdaGeo: the optimizer, the alternation of its phases, and its two kinds of latent phase."""
