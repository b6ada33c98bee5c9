"""Writers of random array code and of random irregular loops."""

SIDE = 48
HEADER = "def kernel(a, b, c, line, picks, m, n, scale):"


class Writer:
    """Writes one function of the grids a, b and c, the vector line, the indices picks, two sizes and a number."""

    def __init__(self, random, floats, numpy=False, side=SIDE):
        self.random, self.choose, self.floats, self.numpy = random, random.choice, floats, numpy
        self.lines, self.count, self.indent, self.side = [HEADER], 0, "    ", side

    def write(self, *lines):
        self.lines += [self.indent + line for line in lines]

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def under(self, header, write):
        self.write(header)
        self.indent += "    "
        write()
        self.indent = self.indent[4:]


class ArrayWriter(Writer):
    """A shape is a tuple of sizes' names. Every expression has the shape that was asked for."""

    grids, update_dtype = "aabbc", "b.dtype"

    def span(self, length):
        start = self.choose([0, 0, 1, 2, 5, *self.loops])
        plain = [f"{start} : {start} + {length}"] * 6 + [f":{length}"] * 3
        rare = [f"{start} : {start} + 2 * ({length}) : 2", f"{start} + {length} : {start} : -1"]
        return self.choose([*plain, *rare, f"-({length}) - 1 : -1", f"{self.side} - ({length}) : 99"])

    def view(self, shape):
        array, place = self.choose(self.grids), self.choose(["0", "3", "-1", *self.loops])
        if len(shape) == 2:
            rows, columns = map(self.span, shape)
            return self.choose([f"{array}[{rows}, {columns}]"] * 5 + [f"{array}[{columns}, {rows}].T"])
        span = self.span(shape[0])
        return self.choose([f"line[{span}]", f"{array}[{place}, {span}]", f"{array}[{span}, {place}]"])

    def target(self, shape):
        if len(shape) == 1:
            return self.view(shape)
        return f"{self.choose('ac')}[{', '.join(map(self.span, shape))}]"

    def number(self, depth):
        if depth <= 0 or self.random.random() < 0.6:
            return self.choose(["2", "scale", "a[1, 2]", "line[3]", *["0.5"] * self.floats, *self.known.get((), [])])
        array = self.value(self.choose([("m",), ("n",), ("m", "n")]), depth - 1)
        forms = [
            f"np.sum({array})",
            f"{array}.max()",
            f"np.min({array})",
            f"({array} > 1).sum()",
            f"np.argmax({array})",
        ]
        return self.choose([*forms, f"np.any({array} > 5)", f"line[:n][{self.value(('n',), 0)} > 0].sum()"])

    def value(self, shape, depth=2):
        if depth <= 0 or self.random.random() < 0.15:
            return self.choose([self.view(shape)] * 2 + self.known.get(shape, [])[-3:])
        x, y = self.value(shape, depth - 1), self.operand(shape, depth - 1)
        forms = [f"({x} + {y})", f"({y} - {x})", f"({x} * {y})", f"np.maximum({x}, {y})", f"np.abs({x})", f"{x}.copy()"]
        forms += [f"np.where({self.value(shape, depth - 1)} > {y}, {x}, {self.operand(shape, 0)})", f"({x} ** 2)"]
        forms += [f"({x} / 4)", f"{x}.astype(np.float32)"] if self.floats else [f"({x} // 3)", f"({x} % 5)"]
        forms += [f"np.clip({x}, 1, 3)", f"{x}[::-1]", f"np.diff({self.value((*shape[:-1], f'{shape[-1]} + 1'), 0)})"]
        if len(shape) == 1:
            grid = self.value((shape[0], "m"), depth - 1)
            forms += [f"{grid}.sum(axis=1)", f"np.sum({grid}.T, axis=0)", f"line[picks[:{shape[0]}]]"]
            forms += [f"{grid}.max(axis=1)", f"np.argmin({grid}, axis=-1)", f"({grid} @ line[:m])"] * self.numpy
        else:
            left, right = self.value((shape[0], "n"), 0), self.value(("n", shape[1]), 0)
            forms += [f"np.outer({self.value(shape[:1], 0)}, {self.value(shape[1:], 0)})", f"np.triu({x})"]
            forms += [f"({left} @ {right})", f"np.einsum('ij,jk', {left}, {right})"] * self.numpy
            forms += [f"({x} - {x}.max(axis=1, keepdims=True))", f"np.roll({x}, -1, axis=0)"] * self.numpy
        return self.choose(forms + [f"np.roll({x}, 1, axis=-1)"] * self.numpy)

    def operand(self, shape, depth):
        kind = self.choose(["same"] * 4 + ["number"] + ["row", "column"] * (len(shape) - 1))
        if kind == "number":
            return self.number(depth)
        return self.value({"same": shape, "row": shape[1:], "column": shape[:1]}[kind], depth) + "[:, None]" * (
            kind == "column"
        )

    def statement(self):
        lengths = ["m", "n", "n", "3", *(f"{loop} + 1" for loop in self.loops)]
        shape = tuple(self.choose(lengths) for _ in range(self.choose([1, 2, 2] if not self.loops else [1, 1, 2])))
        shape = self.choose([shape, *[own for own in self.known if own][-2:]])
        kind = self.choose(
            ["name"] * 4 + ["store"] * 3 + ["update", "view", "mask", "number"] + ["loop"] * (2 - len(self.loops))
        )
        if kind == "loop":
            outer, var = {own: list(names) for own, names in self.known.items()}, "ij"[len(self.loops)]
            self.loops.append(var)
            self.under(f"for {var} in range({self.choose(['3', '7', '1, 6'])}):", lambda: self.block(3))
            self.loops.pop()
            self.known = outer
        elif kind in ("store", "update"):
            value = (
                self.operand(shape, 2)
                if kind == "store" or not self.numpy
                else f"{self.value(shape)}.astype({self.update_dtype})"
            )
            target = self.target(shape)
            self.write(f"{target} {'=' if kind == 'store' else '+='} {value}")
        elif kind == "mask":
            array, mask, shape = self.name(), self.name(), shape if self.numpy else shape[:1]
            self.write(f"{array} = {self.view(shape)}", f"{mask} = {self.value(shape, 1)} > 1")
            self.write(f"{array}[{mask}] = {self.choose(['1', f'{array}[{mask}] * 2'])}")
        else:
            name, shape = self.name(), () if kind == "number" else shape
            self.write(
                f"{name} = {self.number(3) if not shape else self.view(shape) if kind == 'view' else self.value(shape)}"
            )
            self.known.setdefault(shape, []).append(name)

    def block(self, most):
        for _ in range(self.random.randint(1, most)):
            self.statement()

    def text(self):
        self.loops, self.known = [], {}
        self.write(*["np.roll(line, 1, axis=0)"] * self.numpy)
        self.statement()
        self.block(4)
        names = [name for names in self.known.values() for name in names]
        self.write(f"return {', '.join(self.random.sample(names, min(len(names), 2))) or 0}")
        return "\n".join(self.lines) + "\n"


class LoopWriter(Writer):
    """Loops whose steps write their own row of c, with the control flow and the reductions of real libraries."""

    def value(self, loops, names, depth=1):
        i, j = self.choose(loops), loops[-1]
        cells = [f"a[{loops[0]}, {j}]", f"b[{j}, {i}]", f"line[{i}]", f"a[picks[{i}], {j}]", f"line[picks[{j}] - 9]"]
        if not depth:
            return self.choose(cells + names[-3:] * 2 + ["2", "scale"])
        x, y = (self.value(loops, names, depth - 1) for _ in range(2))
        forms = [f"({x} + {y})", f"({x} - {y})", f"max({x}, {y})", f"({x} // 2)", f"({x} % 3)", f"abs({x})", x]
        return self.choose(
            [
                *forms,
                f"stepped({x}, {y})",
                f"first_above(a[{i}], {y})",
                *[f"abs(({x} + 1j) * {y}).real * 0"] * self.floats,
            ]
        )

    def test(self, loops, names):
        return f"{self.value(loops, names)} {self.choose(['<', '>', '==', '>='])} {self.value(loops, names, 0)}"

    def block(self, loops, names, jumps):
        for _ in range(self.choose([1, 2, 2, 3])):
            kinds = ["set", "store", "if", "count", "record", "change"] + ["jump"] * 2 * jumps
            kinds += ["for", "for", "while", "local", "ragged"] * (len(loops) < 3)
            self.statement(self.choose([*kinds * 3, "raise"]), loops, names, jumps)

    def statement(self, kind, loops, names, jumps):
        value, name, var = self.value(loops, names), self.name(), "ijkl"[len(loops)]
        inner = lambda: self.block([*loops, var], list(names), True)  # noqa: E731
        if kind == "set" or (kind == "change" and not names):
            self.write(f"{name} = {value} + zero")
            names.append(name)
        elif kind == "change":
            self.write(f"{self.choose(names)} {self.choose(['+=', '+=', '='])} {value} + zero")
        elif kind == "store":
            self.write(f"c[i, {self.choose(loops)}] {self.choose(['=', '+='])} {value}")
        elif kind == "if":
            self.under(f"if {self.test(loops, names)}:", lambda: self.block(loops, list(names), jumps))
        elif kind == "jump":
            self.write(f"if {self.test(loops, names)}:", f"    {self.choose(['break', 'continue'])}")
        elif kind == "raise":
            self.write(f"if line[i] > {self.choose([3, 99, 99])}:", "    raise ValueError('too large')")
        elif kind == "count":
            self.write(self.choose([f"counts[picks[{loops[-1]}] % 7] += {value}", f"total += {value}"]))
        elif kind == "record":
            self.write(
                f"{name} = {value} + zero",
                f"if {name} < least:",
                f"    least, where = {name}, {' + 50 * '.join(loops)}",
            )
        elif kind == "while":
            self.write(f"{var} = 0")
            self.under(
                f"while {var} < 9 and {self.test([*loops, var], names)}:", lambda: (self.write(f"{var} += 1"), inner())
            )
        elif kind == "local":
            self.write(f"{name} = np.zeros({self.side}, a.dtype)", f"for {var}_ in range(1, n):")
            self.write(f"    {name}[{var}_] = max({name}[{var}_ - 1], {self.value([*loops, f'{var}_'], names)})")
            self.write(f"c[i, 0] += {name}[{self.choose(['n - 1', 'picks[i]', 'n // 2'])}]")
        else:
            ragged = [f"picks[{loops[-1]}] // 4", f"picks[{loops[-1]}], picks[{loops[-1]} + 1]"]
            self.under(
                f"for {var} in range({self.choose(ragged if kind == 'ragged' else ['n', '3', 'i', 'n - 1, 0, -2'])}):",
                inner,
            )
        if names and kind not in ("jump", "set", "raise"):
            self.write(f"c[i, 1] += {names[-1]}")

    def nest(self):
        self.write(
            "zero = a[0, 0] - a[0, 0] + 0", "total, least, where, counts = zero, zero + 99, -1, np.zeros(7, a.dtype)"
        )
        source = self.choose(["i in range(m)"] * 3 + ["i, row in enumerate(a[:m])", "i, x in zip(range(m), line)"])
        self.under(f"for {source}:", lambda: self.block(["i"], [], False))

    def text(self):
        self.nest()
        self.write("return total, least, where, counts")
        return HELPERS + "\n".join(self.lines) + "\n"


HELPERS = """
@numba.njit
def stepped(x, y):
    if x > y:
        return x - y
    if x == y:
        return x - x
    return x + y
@numba.njit
def first_above(row, limit):
    for place, value in enumerate(row):
        if value > limit:
            return place
    return -1
"""
