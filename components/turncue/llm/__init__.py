"""A language model that reads transcripts, to label or rewrite them."""
