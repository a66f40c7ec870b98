import numpy as np

from xpcluster._primitives.records import Ledger, Neighbours


def ledger_of(target, index, distance, stale, sizes, height):
    def own(values):
        array = target.asarray(values)
        return array.copy() if isinstance(array, np.ndarray) else array

    near = Neighbours(own(index), own(distance), own(stale))
    return Ledger(near, own(sizes), own(np.arange(len(sizes))), own(height), own(np.zeros(len(sizes), int)))
