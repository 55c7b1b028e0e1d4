"""Writes tests/fixtures/cifar10-records.bin: the first records of CIFAR-10's test batch (Krizhevsky, 2009).

python reference/make_cifar_fixture.py CIFAR_DIRECTORY
"""

import sys
from pathlib import Path

RECORD_COUNT = 12

if __name__ == "__main__":
    records = (Path(sys.argv[1]) / "test_batch.bin").read_bytes()[: RECORD_COUNT * 3073]
    (Path(__file__).parent.parent / "tests/fixtures/cifar10-records.bin").write_bytes(records)
