"""From the records of a run to its figures: counters, bottlenecks, energy and a trace."""
