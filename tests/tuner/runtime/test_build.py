"""A module's digest depends only on its code."""

import ast
import dis
import sys
from types import CodeType

import pytest

from tests.support.helpers import ROOT
from tuner.runtime.build import PACKAGES, find_transitive_imports, summarize_module

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("[!.]*.py"))
}
SAMPLE = '''
import numpy as np
from tuner import space
class Filter:
    """A docstring."""
    gain: float = 1e-3
    async def step(self, z, /, *rest, rate=None, scale, **options) -> "str":
        match z:
            case [0, *others] if (n := len(others)): return {**options, None: b"\\xff"}
            case None: raise
        return f"σ {z!r:>{rate}.3f}{scale=} {{}}" "%", [-x for x in rest[1:, ...]], lambda: 2j
'''


def compute_digest(source):
    return summarize_module(source.encode()).digest


def test_the_digest_is_the_same_on_every_python():
    assert compute_digest(SAMPLE) == "c7e614c51142a9e7", sys.version


@pytest.mark.parametrize(
    "same",
    [
        ("x = f(a, b)", "x = (f(\n    a,  # First.\r\n    b,\n))\n\n"),
        ("def f():\n  return 1", 'def f():\n    """One."""\n\n    return 0x1'),
        ("x = 'ab'", 'x = (u"a"\n"b")'),
        ("x = 1000.0; y = 2", "'''About.'''\nx = 1e3\n'x is large'\ny = \\\n  2"),
    ],
)
def test_comments_docstrings_and_layout_change_nothing(same):
    assert len(set(map(compute_digest, same))) == 1


def test_semantic_changes_have_distinct_digests():
    lines = """x = 1|x = 1.0|x = True|x = '1'|x = b'1'|x = None|x = 'None'|x = ''|x = f''|x = 0
        |x = (1,)|x = [1]|x = y[1,]|x = y[1]|x = y[1:]|x = y[:1]|x = y[::1]|x: int = 1|x += 1
        |x = a - (b - c)|x = a - b - c|x = '# a'|x = '# b'|x = 'a b'|x = 'a  b'|x = f'{a}'
        |x = f'{a!r}'|x = f'{a:3}'|x = f'{a} '|x = {**a}|x = {None: a}|f(a)|f(*a)|f(**a)|f(a=a)
        |f('a')|f()|def f(*, a, b=1): pass|def f(*, a=1, b): pass|import a|import a as b
        |lazy import a|lazy from a import b
        |from a import b|from .a import b|if a:\n b\n c|if a:\n b\nc|if a:\n b\nelse:\n c"""
    sources = [line.strip() for line in lines.split("|")]
    assert len(set(map(compute_digest, sources))) == len(sources)


def test_lazy_imports_are_dependencies():
    source = b"lazy import tuner.space\nlazy from tuner.study import run\nlazy import numpy"
    assert summarize_module(source).imports == ["tuner.space", "tuner.study.run"]


def test_unparsed_modules_keep_their_digests_without_collisions():
    by_digest = {}
    for name in [name for name in FILES if name.startswith("tuner.")]:
        source = FILES[name].read_bytes()
        tree = ast.parse(source)
        assert summarize_module(ast.unparse(tree).encode()) == summarize_module(source)
        code = tree.body[1:] if ast.get_docstring(tree) else tree.body
        printed = [ast.unparse(statement) for statement in code]
        assert by_digest.setdefault(summarize_module(source).digest, printed) == printed


def iter_bytecode_imports(code):
    """Yield the modules that the bytecode of `code` imports."""
    instructions = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname != "EXTENDED_ARG"
    ]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            names = instructions[index - 1].argval or [""]
            dotted_names = [f"{instruction.argval}.{name}" for name in names]
            yield from (name if name in FILES else instruction.argval for name in dotted_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_bytecode_imports(constant)


def test_the_import_reader_agrees_with_the_compiler():
    for name, path in FILES.items():
        direct = set(iter_bytecode_imports(compile(path.read_bytes(), path, "exec"))) & FILES.keys()
        others = tuple(FILES.keys() - {name})
        assert set(find_transitive_imports([name], stop_at=others)) == direct | {name}
