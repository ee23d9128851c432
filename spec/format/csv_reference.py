"""Compares eddy with Python's csv on seeded random tables, in both directions. Usage: csv_reference.py SEED COUNT"""
import csv
import json
import os
import random
import re
import subprocess
import sys

NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+)?\Z", re.ASCII)
PIECES = ["a", "b c", "é", "東", ",", ";", "\t", '"', '""', "\n", "\r\n", " ", "\\", "#", "1", "07", ".5", "-"]
NUMBERS = ["0", "-1", "2.50", "1e+3", "12e3", "007", "+47", "25000000000000000000", "0.1234567890123456789012"]


def make_table(rng):
    def cell():
        return rng.choice(NUMBERS) if rng.random() < 0.3 else "".join(rng.choices(PIECES, k=rng.randrange(5)))

    names = [f"c{n}{rng.choice(['', ' x', 'é'])}" for n in range(rng.randint(2, 6))]
    rows = [[cell() for _ in names] for _ in range(rng.randint(1, 40))]
    return names, [row for row in rows if "".join(row).strip()]


def value_of(cell, delimiter):
    numeral = cell.replace(",", ".", 1) if delimiter == ";" else cell
    return ["number", numeral] if NUMBER.match(numeral) else cell or None


def run(*words):
    return subprocess.run(["eddy", "run", ".pass.lua", *words], check=True, stdout=subprocess.PIPE).stdout


def main(seed, count):
    rng, tables = random.Random(seed), []
    os.mkdir("tables")
    for number in range(count):
        (names, rows), delimiter = make_table(rng), rng.choice(",;\t")
        quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\r\n", "\n"])
        with open(f"tables/{number:05}.csv", "w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
            csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows([names, *rows])
        tables.append((names, rows, delimiter))

    def spelled(numeral):
        return ["number", numeral]

    lines = iter(run("--from", "tables").split(b"\n"))
    for number, (names, rows, delimiter) in enumerate(tables):
        for row in rows:
            wanted = {name: value_of(cell, delimiter) for name, cell in zip(names, row)}
            got = json.loads(next(lines), parse_float=spelled, parse_int=spelled)
            assert got == wanted, (number, got, wanted)
    assert next(lines) == b""

    rows = [(row * 3)[:4] for _, rows, _ in tables for row in rows]
    with open("rows", "w") as file:
        file.writelines(json.dumps(dict(zip("wxyz", row))) + "\n" for row in rows)
    run("--from", "rows", "--to", "out.csv?escape=false")
    with open("out.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [list("wxyz"), *rows]
    print(f"{len(rows)} rows agree")


main(*map(int, sys.argv[1:]))
