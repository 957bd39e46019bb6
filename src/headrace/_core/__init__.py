"""The nouns that all layers share. It imports none of them."""
