"""How fast Shardsim itself is: one module for each kind of comparison. `bench.py` runs them."""
