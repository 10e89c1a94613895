"""The built-in recipes, their schema, and the pipeline that runs them."""
