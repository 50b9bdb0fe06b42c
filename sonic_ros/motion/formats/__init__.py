"""One module for each motion format. `registry` selects among them."""
