"""The compiled packet loop queues packets hop by hop and bank by bank, beneath SimPy.

`state` names the data, and `primitives` reaches it. `wheel` is the event queue; `noc`, `dram` and
`ports` each handle their own events; `run` ties them together. All of it also runs under
`NUMBA_DISABLE_JIT=1`.

Throughout, `s` is the `State`, and a name that ends in `_id` is a row of one of its tables.

- A transfer is a list of requests that a kernel hands in at once. Each request becomes packets.
- A flit is the part of a packet that a link carries in one cycle.
- A lane is a buffer of packets: a virtual channel, or a port's queue. "Channel" always means DRAM.
- A dateline is the link at which a ring wraps round. Packets change lane there to avoid deadlock.
- A parked event has no time yet. It is scheduled when the record that it waits for is woken.
"""
