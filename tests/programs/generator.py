"""Small random programs of plain Python and NumPy, each with the arguments of a few calls.

The data are small whole numbers, so that no branch depends on rounding.
"""

import re
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np
from programs import forms
from programs.writers import HELPERS, ArrayWriter, LoopWriter

# The dtype of most arrays and that of b, each pair with its weight.
DTYPE_PAIRS = {
    ("float64", "float64"): 22,
    ("float64", "float32"): 10,
    ("float64", "int32"): 6,
    ("float64", "bool"): 2,
    ("float32", "float32"): 12,
    ("float32", "uint8"): 4,
    ("float32", "float16"): 2,
    ("complex128", "float64"): 2,
    ("complex64", "int16"): 1,
    ("int64", "int64"): 12,
    ("int64", "int16"): 8,
    ("int32", "uint8"): 7,
    ("int16", "int16"): 4,
    ("uint8", "uint8"): 3,
    ("uint64", "uint8"): 1,
}
NARROW = ["uint8", "uint8", "int16", "int16", "int32", "uint64"]
OTHERS = [*NARROW, "bool", "float32", "float32", "float64", "complex64", "complex128", "float16"]
LAYOUTS = {
    "C": lambda array: array,
    "Fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
}
# Names that generated code might also choose, and so confuse with the user's.
TEMPTING_NAMES = ["i", "j", "k", "min", "rows", "axis1", "total", "result"]
WORD = re.compile(r"'[^']*'|\.?\w+")  # Strings and attributes are matched whole, so they never equal a variable's name.
DEFINITIONS = {
    re.search(r"^(?:def |class )?(\w+)", text, re.MULTILINE)[1]: text.strip()
    for text in forms.split(forms.DEFINITIONS) + HELPERS.split("@numba.njit\n")[1:]
}


@dataclass(frozen=True)
class Array:
    """An array of whole numbers from `low` up to, but not including, `high`."""

    dtype: str
    shape: tuple
    layout: str
    seed: int
    low: int = field(default=-4, repr=False)
    high: int = field(default=6, repr=False)

    def make(self, module, made):
        rng, kind = np.random.default_rng(self.seed), np.dtype(self.dtype).kind
        cells = rng.integers(0 if kind in "ub" else self.low, 2 if kind == "b" else self.high, self.shape)
        if kind == "c":
            cells = cells + 1j * rng.integers(-2, 3, self.shape)
        return LAYOUTS[self.layout](cells.astype(self.dtype))


@dataclass(frozen=True)
class Alias:
    """An earlier argument, or a view of it."""

    name: str
    index: object = None
    transposed: bool = False

    def make(self, module, made):
        array = made[self.name].T if self.transposed else made[self.name]
        return array if self.index is None else array[self.index]


@dataclass(frozen=True)
class Member:
    """A member of the program's module, or the result of calling it with `arguments`."""

    name: str
    arguments: tuple | None = None

    def make(self, module, made):
        member = getattr(module, self.name)
        return member if self.arguments is None else member(*(make(item, module, made) for item in self.arguments))


def make(recipe, module, made):
    if isinstance(recipe, dict):
        return {key: make(item, module, made) for key, item in recipe.items()}
    if isinstance(recipe, list):
        return list(recipe)
    return recipe.make(module, made) if isinstance(recipe, Array | Alias | Member) else recipe


@dataclass(frozen=True)
class Call:
    """Recipes for a call's arguments, and for the globals that change before it."""

    variation: str
    recipes: dict
    rebound: dict
    incremented: tuple = ()

    def arguments(self, module):
        made = {}
        for name, recipe in self.recipes.items():
            made[name] = make(recipe, module, made)
        return list(made.values())

    def change_globals(self, module):
        for path, recipe in self.rebound.items():
            owner = module if len(path) == 1 else getattr(module, path[0])
            setattr(owner, path[-1], make(recipe, module, {}))
        for name in self.incremented:
            getattr(module, name)[...] += 1


@dataclass(frozen=True)
class Program:
    """`narrowest_float` is the narrowest one that the source names, which may appear in no argument or result."""

    source: str
    calls: list
    narrowest_float: str

    def __str__(self):
        lines = [self.source]
        for number, call in enumerate(self.calls, 1):
            lines.append(f"# Call {number}: {call.variation}")
            lines += [f"#   global {'.'.join(path)} = {recipe!r}" for path, recipe in call.rebound.items()]
            lines += [f"#   global {name}[...] += 1" for name in call.incremented]
            lines += [f"#   {name} = {recipe!r}" for name, recipe in call.recipes.items()]
        return "\n".join(lines)


class PlainWriter(ArrayWriter):
    """Writes a kernel's body from array statements, irregular loops and the patterns in `forms`."""

    update_dtype = "a.dtype"

    def __init__(self, random, wide, narrow, side):
        super().__init__(random, np.dtype(wide).kind in "fc", numpy=True, side=side)
        self.lines, self.loops, self.results = [], [], []
        self.known = {("m", "n"): ["table"], ("n",): ["weights"]}
        self.known[()] = self.choose([[], [], ["p"], ["q"], ["GAIN"], ["box.gain"], ["state['gain']"]])
        self.writable = ["a", "c", *self.choose([[]] * 7 + [["box.grid"], ["state['v']"], ["GRID[:]"]])]
        self.grids = [*self.writable, "a", "b", self.choose(["b"] * 9 + ["GRID"])]
        # C leaves it undefined what a negative float becomes in an unsigned array.
        self.stores_in_b = np.can_cast(wide, narrow, "same_kind")

    def target(self, shape):
        grids, self.grids = self.grids, self.grids if self.stores_in_b else self.writable
        target, self.grids = super().target(shape), grids
        return target

    def form(self, group):
        text, words = self.choose(group), {"A": self.choose(self.writable), "B": self.choose(self.grids)}
        words["L"] = self.choose(["line"] * 4 + ["a[2]", "c[:, 1]"])
        shapes = {"grid": ("m", "n"), "vector": ("n",)}
        expressions = {"G": lambda: self.value(("m", "n"), 1), "V": lambda: self.value(("n",), 1)}
        expressions["N"] = lambda: self.number(1)

        def fill(match):
            if match[1] in expressions:
                return expressions[match[1]]()
            if match[1] not in words:
                words[match[1]] = self.name()
            return words[match[1]]

        text = re.sub(r"\{(.*?)\}", lambda match: self.choose(match[1].split("|")), text)
        self.write(*re.sub(r"\$(\w+)", fill, text).splitlines())
        for word, name in words.items():
            if word in shapes:
                self.known.setdefault(shapes[word], []).append(name)
            if word in [*shapes, "t", "u", "v"]:
                self.results.append(name)

    def irregular_loop(self):
        writer = LoopWriter(self.random, self.floats, side=self.side)
        writer.lines, writer.count, writer.indent = self.lines, self.count, self.indent
        writer.nest()
        self.count = writer.count
        self.results += ["total", "least", "where", "counts"]

    def array_statement(self):
        before = {name for names in self.known.values() for name in names}
        self.statement()
        self.results += [name for names in self.known.values() for name in names if name not in before]

    def simple(self):
        draw = self.random.random()
        if draw < 0.2:
            self.array_statement()
        elif draw < 0.25:
            self.irregular_loop()
        else:
            groups, weights = zip(*forms.GROUPS, strict=True)
            self.form(self.random.choices(groups, weights)[0])

    def failure(self):
        self.form(forms.split(forms.FAILURES))

    def unsure(self, header, *writes):
        """A block that may not run to its end. Its results are None beforehand, and later code does not read them."""
        known, start, count = (
            {shape: list(names) for shape, names in self.known.items()},
            len(self.lines),
            len(self.results),
        )
        self.under(header, lambda: [write() for write in writes])
        self.known = known
        if self.results[count:]:
            self.lines.insert(start, f"{self.indent}{' = '.join(self.results[count:])} = None")

    def attempt(self):
        self.unsure("try:", *self.choose([[self.failure]] * 2 + [[self.simple, self.failure], [self.simple]]))
        caught = self.choose(["Exception"] * 5 + ["(ArithmeticError, IndexError, ValueError)"] * 2 + ["IndexError"])
        handler = self.choose(["pass", "c[0] += 1", "log.append(type(error).__name__)", "line[:n] = a[0, :n] * 2"])
        self.write(f"except {caught} as error:", f"    {handler}")
        if self.random.random() < 0.25:
            self.write(self.choose(["else:", "finally:"]), "    c[-1] += a[0]")

    def body(self):
        statements = {
            self.simple: 80,
            self.attempt: 8,
            self.failure: 2,
            lambda: self.unsure(f"if {self.choose(['p > 0', 'm >= n', 'a[0, 0] > 0', 'line.any()'])}:", self.simple): 4,
            lambda: self.unsure(f"for turn in range({self.choose(['2', '3', 'q'])}):", self.simple): 6,
        }
        count = self.choose([2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7])
        for write in self.random.choices(list(statements), list(statements.values()), k=count):
            write()
        # Variables that are not returned are temporaries, which the compiler is free to leave out.
        returned = [name for name in dict.fromkeys(self.results) if self.random.random() < 0.8]
        if self.random.random() < 0.25:
            returned.append(self.choose(["a", "c[1:]", "line", "a.T", self.value(("m", "n"), 1)]))
        if returned:
            self.write(f"return {', '.join(returned)}")
        return "\n".join(self.lines) + "\n"


@dataclass(frozen=True)
class Inputs:
    """What the arguments of a call are like. `layouts` seeds the choices that guards test, apart from the data."""

    wide: str
    narrow: str
    side: int
    m: int
    n: int
    layouts: int

    def recipes(self, random):
        steady, square, side = Random(self.layouts), (self.side, self.side), self.side

        def array(dtype, shape, *bounds, read_only=0.005):
            layout = steady.choice(["C"] * 14 + ["Fortran"] * 3 + ["strided"] * 2 + ["reversed"])
            layout = "read-only" if steady.random() < read_only else layout
            return Array(dtype, shape, layout, random.getrandbits(16), *bounds)

        scalars = [3, 3, np.dtype(self.wide).type(3), np.uint8(2), True]
        scalars += [2.0, 0.5, np.float32(2), np.float64(0.5)] if np.dtype(self.wide).kind in "fc" else []
        return {
            "a": array(self.wide, square),
            "b": array(self.narrow, square, read_only=0.1),
            "c": array(self.wide, square),
            "line": array(self.wide, (side,)),
            "picks": array(steady.choice(["int64"] * 4 + ["int32", "int16"]), (side,), 0, 19),
            "table": array(self.wide, (self.m, self.n), read_only=0.1),
            "weights": array(self.wide, (self.n,), read_only=0.1),
            "cube": array(self.wide, (4, 5, 6)),
            "flags": array("bool", square),
            "narrow": array(steady.choice(NARROW), square),
            "other": array(steady.choice(OTHERS), square, read_only=0.1),
            "waves": array(steady.choice(["complex64", "complex128"]), square),
            "m": self.m,
            "n": steady.choice([int] * 9 + [np.int64])(self.n),
            "p": steady.randrange(4),
            "q": steady.randrange(4),
            "scale": steady.choice(scalars),
            "box": Member("Box", (array(self.wide, square), random.choice([2, 3]))),
            "point": Member("Point", (array(self.wide, (side,)), array(self.wide, (side,)), random.choice([1, 2]))),
            "state": {"u": array(self.wide, (side,)), "v": array(self.wide, square), "gain": random.choice([1, 2])},
            "function": random.choice([Member("twice"), Member("squared"), Member("shifted"), np.square]),
            "log": [],
        }


def varied(random, inputs, names):
    """The recipes of a later call, which mostly break something that the first call's code may assume."""
    choose = random.choice
    variation = choose(
        ["new data"] * 2
        + ["sizes", "shape", "broadcasting", "empty axis", "overlap", "overlap", "dtype", "layouts", "one array"]
        + ["scalars"]
    )
    # Floats stay floats and integers stay integers, because the body was written for one or the other.
    dtypes = ["float32", "float64"] if np.dtype(inputs.wide).kind in "fc" else ["int16", "int32", "int64", "uint8"]
    dtype = choose([dtype for dtype in dtypes if dtype != inputs.wide])
    changes = {
        "sizes": {"m": random.randint(1, 9), "n": random.randint(1, 9)},
        "shape": {"side": choose([inputs.side - 1, 19, 12])},
        "broadcasting": choose([{}, {}, {"m": 1}, {"n": 1}]),
        "empty axis": choose([{}, {"m": 0}, {"n": 0}]),
        "dtype": {"wide": dtype},
        "layouts": {"layouts": random.getrandbits(16)},
    }.get(variation, {})
    recipes = replace(inputs, **changes).recipes(random)
    recipes = {name: recipes[name] for name in names}
    name = choose([name for name, recipe in recipes.items() if isinstance(recipe, Array)])
    array = recipes[name]
    if variation in ("broadcasting", "empty axis") and not changes:
        shape = list(array.shape)
        shape[random.randrange(len(shape))] = 1 if variation == "broadcasting" else 0
        recipes[name] = replace(array, shape=choose([tuple(shape)] * 3 + [array.shape[1:] or (1,)]))
    elif variation == "one array":
        options = [{"layout": layout} for layout in LAYOUTS if layout != array.layout]
        if array.dtype == inputs.wide and name != "picks":
            options += [{"dtype": dtype}] * 3
        recipes[name] = replace(array, **choose(options))
    elif variation == "scalars":
        scalars = {"p": random.randrange(4), "q": np.int64(random.randrange(4)), "scale": choose([1, np.int16(2)])}
        recipes |= {name: value for name, value in scalars.items() if name in names}
    elif variation == "overlap":
        grids = [Alias("a"), Alias("a", transposed=True), Alias("a", np.s_[::-1])]
        aliases = {"b": choose(grids), "c": choose(grids), "line": Alias("a", choose([1, np.s_[:, 2]]))}
        aliases |= {
            "table": Alias("a", np.s_[1 : inputs.m + 1, : inputs.n]),
            "weights": Alias("a", np.s_[0, : inputs.n]),
        }
        aliases |= {"box": Member("Box", (choose(grids), 2)), "state": {"u": Alias("a", 0), "v": Alias("a"), "gain": 2}}
        recipes |= {name: alias for name, alias in aliases.items() if name in names and random.random() < 0.7}
    return variation, recipes


def changed_globals(random, inputs, defined):
    choose = random.choice
    rebound = {
        ("GAIN",): choose([1, 3, np.int16(2), *[0.5] * (np.dtype(inputs.wide).kind in "fc")]),
        ("OFFSET",): choose([0, 2]),
        ("ENABLED",): choose([False, 0, True]),
        ("TABLE",): Array(inputs.wide, (24,), choose(["C", "strided"]), random.getrandbits(16)),
        ("GRID",): Array(inputs.wide, (inputs.side,) * 2, choose(["C", "Fortran"]), random.getrandbits(16)),
        ("Settings", "gain"): choose([1, 2]),
        ("ACTIVATION",): choose([np.square, Member("twice")]),
        ("shifted",): Member("make_shift", (choose([2, 3]),)),
        ("weighted", "__defaults__"): (choose([1, 3]),),
        ("twice",): np.square,
    }
    rebound = {path: recipe for path, recipe in rebound.items() if path[0] in defined and random.random() < 0.6}
    return rebound, tuple(name for name in ("TABLE", "GRID") if name in defined and random.random() < 0.5)


def definitions_for(words):
    """The definitions that the words name, with those that these need, in the order of `DEFINITIONS`."""
    needed = set(words)
    for name in reversed(DEFINITIONS):
        if name in needed:
            needed.update(WORD.findall(DEFINITIONS[name]))
    return {name: text for name, text in DEFINITIONS.items() if name in needed}


def renamed(random, text):
    """Give some variables tempting names. If such a name is in use, the two variables exchange their names."""
    for new in random.sample(TEMPTING_NAMES, random.choice([0, 1, 2, 4, 6])):
        words = WORD.findall(text)
        if new == "min" and new in words:
            continue
        integers = [word for word in "mnpq" if word in words]
        variables = [word for word in dict.fromkeys(words) if re.fullmatch(r"t\d+|[ijk]", word)]
        if integers or variables:
            old = random.choice(integers * 3 + variables)
            exchange = {old: new, new: old}
            text = WORD.sub(lambda match, exchange=exchange: exchange.get(match[0], match[0]), text)
    return text


def generate(seed):
    random = Random(seed)
    ((wide, narrow),) = random.choices(list(DTYPE_PAIRS), list(DTYPE_PAIRS.values()))
    m, n = (random.choice([2, 3, 4, 5, 7, 8, 9]) for _ in "mn")
    inputs = Inputs(wide, narrow, random.choice([23, 24]), m, n, random.getrandbits(16))
    body = PlainWriter(random, wide, narrow, inputs.side).body()
    if np.dtype(wide).kind == "c":  # The size of a complex number is rounded, so no branch may depend on it.
        body = re.sub(r"(np\.)?\babs\(", "np.real(", body)

    words = set(WORD.findall(body))
    first = {name: recipe for name, recipe in inputs.recipes(random).items() if name in words or name == "a"}
    members = {"box": ["Box"], "point": ["Point"], "function": ["twice", "squared", "shifted"]}
    definitions = definitions_for([*words, *(member for name in first for member in members.get(name, []))])
    calls = [Call("the first", first, {})]
    for _ in range(random.choice([1, 2])):
        calls.append(Call(*varied(random, inputs, list(first)), *changed_globals(random, inputs, definitions)))

    parts = ["import math\nfrom dataclasses import dataclass\n\nimport numpy as np"]
    parts += [text.replace("DTYPE", f"np.{wide}").replace("SIDE", str(inputs.side)) for text in definitions.values()]
    parts.append(renamed(random, f"def kernel({', '.join(first)}):\n{body}"))
    named = {".float16": "float16", ".float32": "float32", ".complex64": "float32"}
    narrowest = next((dtype for word, dtype in named.items() if word in words), "float64")
    return Program("\n\n\n".join(parts), calls, narrowest)
