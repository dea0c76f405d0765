"""Identifiers in their ordinary spellings, look-alikes, odd values, and names that mislead."""

import ipaddress

import numpy as np
import pandas as pd
import pytest

from leakgauge import scan

N = 200


def digits(count, start="", seed=0):
    rows = np.random.default_rng([seed, count]).integers(0, 10, (N, count))
    return [start + "".join(map(str, row)) for row in rows]


def spelt(form, values):
    """Put each value's characters in the places of the form's #."""
    return [form.replace("#", "{}").format(*value) for value in values]


def weighted(text, weights):
    return sum(int(digit) * weight for digit, weight in zip(text, weights, strict=True))


def luhn(body):
    doubled = [sum(divmod(int(d) * (2 - at % 2), 10)) for at, d in enumerate(reversed(body))]
    return body + str(-sum(doubled) % 10)


def cpf(body):
    for _ in range(2):
        body += str(weighted(body, range(len(body) + 1, 1, -1)) * 10 % 11 % 10)
    return body


def pesel(at):
    body = f"{at % 100:02}{at % 12 + 1:02}{at % 28 + 1:02}{at * 37:04}"
    return body + str(-weighted(body, [1, 3, 7, 9, 1, 3, 7, 9, 1, 3]) % 10)


def iban(body):
    return f"DE{98 - int(body + '131400') % 97:02}{body}"


def scanned(columns):
    frame = pd.DataFrame({name: np.resize(np.array(v, object), N) for name, v in columns.items()})
    return scan(frame, quiet=True).to_dict()


def notes(columns):
    return {row["name"]: row["note"] for row in scanned(columns)["findings"]["fields"]["rows"]}


def misgraded(start, cases):
    """The first value and the note of each case that is not graded so, under a meaningless name."""
    found = notes({f"v{at}": values for at, values in enumerate(cases)})
    pairs = ((values[0], found[f"v{at}"]) for at, values in enumerate(cases))
    return [(value, note) for value, note in pairs if not note.startswith(start)]


def one(odd, others):
    return [odd, *np.resize(np.array(others, object), N - 1)]


RNG = np.random.default_rng(1)
AMERICAN = [f"{(212, 415, 617, 312)[at % 4]}{200 + at * 3}{d}" for at, d in enumerate(digits(4))]
SSNS = [f"{1 + at * 4:03}{1 + at % 99:02}{1 + at * 41:04}" for at in range(N)]
IBANS = [iban(body) for body in digits(18)]
IPV6 = [ipaddress.IPv6Address((0x20010DB8 << 96) + int(d)) for d in digits(9)]
PROSE = [f"seen again on day {at}" for at in range(N)]
JOBS = ["teacher", "driver", "manager", "chef"]
THINGS = ["lamp", "vase", "oak table", "rug"]

SPELLINGS = {
    "phone": [
        *(
            spelt(form, AMERICAN)
            for form in (
                *("+1.###.###.####", "+1 (###) ###-####", "1-###-###-####", "(###)### ####"),
                *("###/###-####", "###–###–####", "##########", "1##########", "+1.##########"),
                *("tel:+1##########", "###-###-#### ext. 12", "001 ### ### ####"),
            )
        ),
        [int(number) for number in AMERICAN],
        *(
            spelt(form, digits(8))
            for form in (
                *("+44 (0)20 79## ####", "0044 79## ######", "079########", "06-##-##-##-##"),
                *("+33.6.##.##.##.##", "030/########", "+49 (0) 30 / ########", "090-####-####"),
                *("(02) #### ####", "(11) 9####-####", "98### #####", "6## ## ## ##"),
                *("+34.6##.###.###", "+65 6### ####", "04## ### ###"),
            )
        ),
        one("her son is on +33.6.12.34.56.78 today", PROSE),
    ],
    "national id": [
        *(spelt(form, SSNS) for form in ("### ## ####", "###.##.####", "#########")),
        [int(number) for number in SSNS],
        spelt("###.###.###-##", map(cpf, digits(9))),
        [int(cpf(body)) for body in digits(9)],
        spelt("### ### ###", map(luhn, digits(7, "1"))),
        [pesel(at) for at in range(N)],
        [body + "TRWAGMYFPDXBNJZSQVHLCKE"[int(body) % 23] for body in digits(8)],
        spelt("ab ## ## ## c", digits(6)),
        one("her tax code is RCCMNL83S18D969H", PROSE),
    ],
    "card or account": [
        [number.lower() for number in IBANS],
        spelt("####-####-####-####-####-##", IBANS),
        spelt("####.####.####.####", map(luhn, digits(14, "4"))),
        spelt("##-##-## ########", digits(14)),
        one("pay to BE68 5390 0754 7034 by next week", PROSE),
    ],
    "device": [
        [str(address) for address in IPV6],
        [address.exploded.upper() for address in IPV6],
        [f"[{address}]:443" for address in IPV6],
        [f"fe80::{at + 1:x}%eth0" for at in range(N)],
        [f"::ffff:198.51.100.{at}" for at in range(N)],
        [f"192.168.001.{at:03}" for at in range(N)],
        [f"203.0.113.{at}:8080" for at in range(N)],
        spelt("0A-1B-##-##-##-##", digits(8)),
        one("at 12:30:45 it came from 2001:db8::7", PROSE),
    ],
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_ordinary_spellings_are_identifiers(kind):
    assert misgraded(f"direct identifier: {kind}", SPELLINGS[kind]) == []


def test_look_alikes_are_not():
    cases = [
        *(RNG.integers(10 ** (length - 1), 10**length, N) for length in range(8, 17)),
        RNG.integers(1_700_000_000, 1_730_000_000, N),
        RNG.integers(1_700_000_000_000, 1_730_000_000_000, N),
        RNG.integers(310_000_000, 340_000_000, N),
        RNG.lognormal(19, 1.5, N).astype(int),
        [f"{value:+.7f}" for value in RNG.uniform(-90, 90, N)],
        [f"{value:+.9f}" for value in RNG.uniform(1, 2, N)],
        [f"{a:+.7f} {b:+.7f}" for a, b in RNG.uniform(-90, 90, (N, 2))],
        [f"{value:,}".replace(",", " ") for value in RNG.integers(6 * 10**8, 7 * 10**8, N)],
        [f"{value:,}".replace(",", ".") for value in RNG.integers(10**9, 10**10, N)],
        spelt("1#:3#:4#", digits(3)),
        spelt("##::###", digits(5)),
        ["std::bad_alloc", "a::b"],
        spelt("1#.0.####.###", digits(8)),
        spelt("02###-####", digits(7)),
        spelt("#####-####-##", digits(11)),
        [123456782],
    ]
    assert misgraded(("ordinary", "quasi"), cases) == []
    assert notes({"census tract": digits(6, "06037")})["census tract"].startswith("quasi")


def test_one_odd_value_does_not_regrade_a_column():
    columns = {
        "emp_title": ("quasi", one("psychiatric ward clerk", JOBS)),
        "v1": ("quasi", one("HIV counsellor", JOBS)),
        "v2": ("ordinary", one("Depression glass", THINGS)),
        "v3": ("ordinary", one("Mr Sheen", THINGS)),
        "v4": ("ordinary", one("2021-03-04", range(30))),
        "v5": ("ordinary", one("1.2.3.4", ["1.2", "2.0.1"])),
        "v6": ("direct", one("pending", [f"P{at:06}" for at in range(N)])),
        "phone": ("ordinary", one("ask again", ["yes", "no"])),
        "birth_date": ("quasi", one("about 1950", range(1940, 1990))),
        "address": ("quasi", one("since birth", range(35))),
    }
    report = scanned({name: values for name, (_, values) in columns.items()})
    found = {row["name"]: row["note"] for row in report["findings"]["fields"]["rows"]}
    assert {
        n: found[n] for n, (start, _) in columns.items() if not found[n].startswith(start)
    } == {}
    (warning,) = (each for each in report["warnings"] if each["code"] == "stray_value")
    assert "'v2'" in warning["message"]
    assert "glass" not in str(report)


def test_one_value_that_is_about_a_person_still_counts():
    conditions = [
        one("HIV", ["none"]),
        one("recurrent depression", ["asthma", "gout"]),
        one("paranoid schizophrenia", ["none"]),
        one("says she has had depression", THINGS),
        one("bad anxiety lately", PROSE),
    ]
    assert misgraded("red-line", conditions) == []
    identifiers = [
        one("jo@example.org", THINGS),
        one("078-05-1120", THINGS),
        one("+44 20 7946 0958", THINGS),
        one("ask Mrs Okafor", PROSE),
    ]
    assert misgraded("direct", identifiers) == []


def test_values_overrule_a_name():
    harmless = {
        "地址": range(35),
        "street": ["Pave", "Grvl"],
        "home address": [2139, 10001, 94110, 60601],
        "姓名": range(35),
        "surname": ["Male", "Female"],
        "phone": [f"brand {letter}" for letter in "abcdefghijklmnopqrstuvwxyz"],
        "email": [f"{letter}mail.example" for letter in "abcdefghijklmnopqrstuvwxyz"],
        "mobile": RNG.uniform(1000, 9000, N).round(2),
    }
    assert [name for name, note in notes(harmless).items() if note.startswith("direct")] == []
    found = notes(
        {
            "occupation": ["HIV", "schizophrenia", "none"],
            "phone": [f"user{at}@example.org" for at in range(N)],
            "house number": range(1, 90),
            "address": [f"Kerkstraat {at}" for at in range(N)],
        }
    )
    assert found["occupation"].startswith("red-line")
    assert found["phone"].startswith("direct identifier: e-mail")
    assert found["house number"].startswith("direct identifier: address")
    assert found["address"].startswith("direct identifier: address")
