"""The graph as the user wrote it: params, inputs, repeats and the order of ops."""
