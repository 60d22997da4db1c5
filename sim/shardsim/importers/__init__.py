"""Turns other tools' files into workloads.

`run` recognizes a file's format. That format's reader makes a `draft.Draft` of all that the file
holds, and `assembly` turns the draft into a workload that is known to run.
"""
