"""`rsx inspect`: run the product's own readers on inputs, and collect what they make and say."""
