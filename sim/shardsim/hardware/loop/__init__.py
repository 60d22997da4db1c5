"""The compiled packet loop, which queues packets hop by hop and bank by bank beneath SimPy.

`state` names the data, and `primitives` reaches it. `wheel` is the event queue; `noc`, `dram` and
`ports` each handle their own events; `run` ties them together. All of it also runs under
`NUMBA_DISABLE_JIT=1`.
"""
