"""Format versions of saved optimizers, and the migrations between them."""
