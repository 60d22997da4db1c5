"""The size of a block float's block, which both its storage and its rounding depend on."""

BLOCK_VALUES = 16  # this many neighbours in a row share an exponent
