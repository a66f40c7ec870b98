"""Fuzz the command's table readers for longer than the tests do. It stops at the first fault.

python tests/stress/tables.py [first seed] [small file of another format ...]
"""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from support import table_fuzz
from support.table_files import WRITERS


def main(first="0", *others):
    def repeat(title, count, check, *files):
        n_read = sum(check(seed, folder, *files) for seed in range(int(first), int(first) + count))
        print(f"{title}: {n_read} of {count} read, the rest with a message", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repeat("whole tables", 10_000, table_fuzz.check_whole_table)
        repeat("damaged text", 6000, table_fuzz.check_damaged_text)
        for suffix, write in WRITERS.items():
            write(folder / f"table.{suffix}")
        for path in [*folder.glob("table.*"), *map(Path, others)]:
            repeat(f"damaged {path.suffix}", 1000, table_fuzz.check_damaged_file, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
