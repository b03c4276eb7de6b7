"""C, C++ and CUDA text -> tokens and preprocessor facts, with every ``#if`` branch taken."""

import re
from dataclasses import dataclass, field

_LITERAL = r"""R"(?P<raw>[^\s()\\]{0,16})\(.*?\)(?P=raw)"|"(?:[^"\\\n]|\\.)*"|(?<![0-9a-fA-F])'(?:[^'\\\n]|\\.)+'"""
_NOISE = re.compile(rf"//[^\n]*|/\*.*?\*/|^[ \t]*\#[ \t]*include[ \t]*[<\"][^>\"\n]*[>\"]|{_LITERAL}", re.S | re.M)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(.*)$", re.M)
_TOKEN = re.compile(r"[A-Za-z_]\w*|\d[\w.']*|::|->|##|\"\"|\S")
_DEFINE = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)")
_LASTING_PRAGMA = re.compile(
    r"\s*(GCC\s+(optimize|target|poison|visibility)|STDC|pack|clang\s+(fp|attribute)|optimize|fp_contract|float_control)"
)
# fmt, pybind11, protobuf and nlohmann open their namespaces with macros.
_NAMESPACE_MACRO = re.compile(
    r"^[ \t]*([A-Z0-9]+)_(?:\w+_)?"
    r"(?:(BEGIN|OPEN)_NAMESPACE|NAMESPACE_(BEGIN|OPEN)|END_NAMESPACE|NAMESPACE_(?:END|CLOSE))"
    r"(?:\((\w+)\))?",
    re.M,
)
_PLACEHOLDER = re.compile(r"\$\{\w+\}")
_MAX_EXPANSION_DEPTH = 6
_MAX_EXPANDED_TOKENS = 500_000


@dataclass
class Macro:
    parameters: list[str] | None
    body: list[str]


@dataclass
class Lexed:
    tokens: list[str] = field(default_factory=list)
    includes: list[str] = field(default_factory=list)
    macros: dict[str, Macro] = field(default_factory=dict)
    macro_words: list[list[str]] = field(default_factory=list)
    #: Macros in force at an #include, which may configure that header.
    prelude: dict[str, str] = field(default_factory=dict)
    #: Names that #if or #undef met before this file defined them.
    tested: set[str] = field(default_factory=set)
    undefined: set[str] = field(default_factory=set)
    #: Macros that are still defined where the file ends.
    lasting: list[str] = field(default_factory=list)
    guarded: bool = False
    obstacle: str | None = None
    #: Macros that name an included file. One that the file tests first is an optional hook, and is not listed.
    computed: list[str] = field(default_factory=list)


def is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] == "_"


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "/":
        return " "
    return text if text.lstrip().startswith("#") else '""'


def _spell_namespace(match: re.Match[str]) -> str:
    name = match[4] if match[4] and match[4].islower() else match[1].lower()
    return f"namespace {name} {{" if match[2] or match[3] else "}"


def _balance(tokens: list[str]) -> tuple[int, int]:
    return tokens.count("{") - tokens.count("}"), tokens.count("(") - tokens.count(")")


class _Reader:
    def __init__(self) -> None:
        self.out = Lexed()
        self.live: dict[str, str] = {}
        #: For each open #if: where its current branch starts, and whether that is the first branch.
        self.branches: list[tuple[int, bool]] = []
        #: The names in the outermost open #if. An include guard is one of them.
        self.outermost: list[str] = []
        #: How many tokens and changes of a macro had been read when that #if began, and when a guard's ended.
        self.before_outermost = 0
        self.after_guard: int | None = None
        self.changes = 0

    @property
    def content(self) -> int:
        return len(self.out.tokens) + self.changes

    def _follow_guard(self, kind: str, rest: str) -> None:
        """A guard is an #if that defines one of its own names, and encloses all that the file declares and defines."""
        self.changes += kind in ("define", "undef")
        if kind in ("if", "ifdef", "ifndef") and not self.branches:
            self.outermost, self.before_outermost = _TOKEN.findall(rest), self.content
        elif len(self.branches) == 1 and kind in ("else", "elif"):
            self.outermost = []
        elif (
            len(self.branches) == 1
            and kind == "endif"
            and not self.before_outermost
            and self.live.keys() & self.outermost
        ):
            self.after_guard = self.content

    def directive(self, kind: str, rest: str) -> None:
        out = self.out
        self._follow_guard(kind, rest)
        if kind in ("else", "elif", "endif") and self.branches:
            self._end_branch(last=kind == "endif")
        if kind in ("if", "ifdef", "ifndef"):
            self.branches.append((len(out.tokens), True))
        if kind in ("if", "ifdef", "ifndef", "elif"):
            out.tested.update(word for word in _TOKEN.findall(rest) if is_name(word) and word not in out.macros)
        elif kind in ("include", "import"):
            self._include(rest.strip())
        elif kind == "define":
            self._define(rest)
        elif kind == "undef":
            self._undefine(rest.strip())
        elif kind == "pragma":
            out.guarded |= rest.strip() == "once"
            if _LASTING_PRAGMA.match(rest):
                out.obstacle = f"#pragma{rest.rstrip()} would reach its neighbours"

    def _define(self, rest: str) -> None:
        match = _DEFINE.match(rest)
        if not match:
            return
        parameters = None if match[2] is None else [name.strip() for name in match[2].split(",")]
        body = _TOKEN.findall(match[3])
        self.out.macros[match[1]] = Macro(parameters, body)
        self.out.macro_words.append([word for word in body if word not in (parameters or ())])
        self.live[match[1]] = " ".join(body)

    def _undefine(self, name: str) -> None:
        if self.live.pop(name, None) is None and name not in self.out.macros:
            self.out.undefined.add(name)

    def _end_branch(self, *, last: bool) -> None:
        """Branches that each open the same brace would open it twice; the first one stands for all."""
        start, first = self.branches.pop()
        tokens = self.out.tokens
        if not first and _balance(tokens[start:]) != (0, 0):
            self.out.macro_words.append(tokens[start:])
            del tokens[start:]
        if not last:
            self.branches.append((len(tokens), False))

    def _include(self, operand: str) -> None:
        out = self.out
        out.prelude.update(self.live)
        if operand[:1] not in ("<", '"'):
            out.obstacle = "it includes a file named by a macro"
            if operand not in out.tested or operand in out.macros:
                out.computed.append(operand)
            return
        out.includes.append(operand[1:].split('"')[0].split(">")[0])
        if _balance(out.tokens)[0]:
            out.obstacle = f"it includes {out.includes[-1]} inside braces"


def lex(text: str) -> Lexed:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\\\n", "")
    text = _PLACEHOLDER.sub("", _NOISE.sub(_blank, text))
    pieces = _DIRECTIVE.split(_NAMESPACE_MACRO.sub(_spell_namespace, text) if "NAMESPACE" in text else text)
    reader = _Reader()
    for index in range(0, len(pieces), 3):
        reader.out.tokens += _TOKEN.findall(pieces[index])
        if index + 1 < len(pieces):
            reader.directive(pieces[index + 1], pieces[index + 2])
    reader.out.guarded |= reader.after_guard == reader.content
    reader.out.lasting = sorted(reader.live)
    if _balance(reader.out.tokens) != (0, 0):
        reader.out.obstacle = "its brackets do not balance, so its names cannot be read"
    return reader.out


def closing(tokens: list[str], start: int) -> int:
    """Index of the bracket that closes the one at `start`, or of the last token."""
    opener = tokens[start]
    closer = {"(": ")", "{": "}", "[": "]"}[opener]
    depth, position = 1, start
    while depth:
        try:
            end = tokens.index(closer, position + 1)
        except ValueError:
            return len(tokens) - 1
        depth += tokens[position + 1 : end].count(opener) - 1
        position = end
    return position


def _arguments(tokens: list[str]) -> list[list[str]]:
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _substitute(macro: Macro, arguments: list[list[str]]) -> list[str]:
    names = macro.parameters or []
    values = dict(zip(names, arguments, strict=False))
    if names and names[-1] == "...":
        values["__VA_ARGS__"] = [t for argument in arguments[len(names) - 1 :] for t in (",", *argument)][1:]
    result: list[str] = []
    previous = ""
    for token in macro.body:
        value = values.get(token, [token])
        if previous == "#":
            result.append('""')
        elif previous == "##" and result and value and is_name(result[-1]):
            result[-1:] = [result[-1] + value[0], *value[1:]]
        elif token not in ("#", "##"):
            result += value
        previous = token
    return result


def expand(tokens: list[str], macros: dict[str, Macro], depth: int = 0) -> list[str]:
    """Expand a file's own macros, so that the names they paste together are seen."""
    if depth > _MAX_EXPANSION_DEPTH or macros.keys().isdisjoint(tokens):
        return tokens
    result: list[str] = []
    position = 0
    while position < len(tokens):
        name = tokens[position]
        macro = macros.get(name) if len(result) < _MAX_EXPANDED_TOKENS else None
        position += 1
        if macro is None or (macro.parameters is not None and tokens[position : position + 1] != ["("]):
            result.append(name)
            continue
        arguments = []
        if macro.parameters is not None:
            end = closing(tokens, position)
            arguments, position = _arguments(tokens[position + 1 : end]), end + 1
        others = {key: value for key, value in macros.items() if key != name}
        result += expand(_substitute(macro, arguments), others, depth + 1)
    return result
