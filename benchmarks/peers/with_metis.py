"""METIS's cut and balance. usage: with_metis.py LIBMETIS GRAPH METHOD PARTS CONSTRAINTS

It calls the library itself, since pymetis cannot balance nodes and edges at once.
"""

import ctypes
import sys

import numpy as np

import graphfill
from graphfill.store.partition.refine import TOLERANCE


def main(library, url, method, parts, constraints):
    topology = graphfill.Graph.open(url).stored.topology
    degrees = np.diff(topology.indptr).astype(np.int32)
    weights = np.stack([np.ones_like(degrees), degrees][:constraints], 1)
    owners = np.empty(topology.nodes, np.int32)
    arguments = {
        "nvtxs": np.int32([topology.nodes]),
        "ncon": np.int32([constraints]),
        "xadj": topology.indptr.astype(np.int32),
        "adjncy": topology.neighbors,
        "vwgt": weights,
        "vsize": None,
        "adjwgt": None,
        "nparts": np.int32([parts]),
        "tpwgts": None,
        "ubvec": np.full(constraints, TOLERANCE, np.float32),
        "options": None,
        "edgecut": np.int32([0]),
        "part": owners,
    }
    pointers = [None if array is None else array.ctypes for array in arguments.values()]
    assert ctypes.CDLL(library)[f"METIS_PartGraph{method}"](*pointers) == 1
    loads = np.bincount(owners) / len(owners), np.bincount(owners, degrees) / degrees.sum()
    print(arguments["edgecut"][0] / topology.edges, parts * np.max(loads))


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
