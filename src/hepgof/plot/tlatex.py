"""ROOT's TLatex, as Matplotlib's mathematics."""

import re
from collections.abc import Iterator

_SYMBOLS = (
    "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi "
    "pi rho sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma "
    "Upsilon Phi Psi Omega pm mp times cdot leq geq neq approx sim equiv propto infty partial "
    "rightarrow leftarrow leftrightarrow to perp parallel circ dagger hbar sum int ell prime"
)
_STANDING = {name: rf"\{name} " for name in _SYMBOLS.split()}
_STANDING |= {"LT": r"\langle ", "GT": r"\rangle ", "plus": "{+}", "minus": "{-}"}
_STANDING |= {"left": "", "right": ""}
_APPLIED = {name: rf"\{name}" for name in ("bar", "hat", "tilde", "vec", "dot", "sqrt", "frac")}
_APPLIED |= {"it": r"\mathit", "bf": r"\mathbf", "slash": r"\not", "splitline": ""}
_APPLIED |= dict.fromkeys(("font", "color", "scale", "lower", "kern"), "")

# As in ROOT, a symbol's name needs nothing to end it: "#mum" is a micrometre.
_TOKEN = re.compile(
    rf"#(?P<applied>{'|'.join(_APPLIED)})(?:\[[-.\d]*\])?(?=\{{)"
    rf"|#(?P<standing>{'|'.join(sorted(_STANDING, key=len, reverse=True))})"
    r"|(?P<script>[_^])(?=\{)"
    r"|(?P<plain>.)",
    re.DOTALL,
)
_ESCAPED = {each: "\\" + each for each in " #$%_"} | {"\\": r"\backslash ", "^": r"\wedge "}


def words(label: str) -> Iterator[tuple[str, str | None]]:
    """Split a label at the spaces outside braces. Yield each word, and its mathematics if any.

    Letters stay upright, as ROOT draws them. The mathematics is not checked.
    """
    depth, word, maths, marked = 0, "", "", False
    for token in _TOKEN.finditer(label):
        plain = token["plain"]
        if plain == " " and depth <= 0:
            yield word, rf"$\mathrm{{{maths}}}$" if marked else None
            word, maths, marked = "", "", False
            continue
        depth += (plain == "{") - (plain == "}")
        word, marked = word + token[0], marked or plain is None
        if token["applied"]:
            maths += _APPLIED[token["applied"]]
        elif token["standing"]:
            maths += _STANDING[token["standing"]]
        else:
            maths += _ESCAPED.get(plain, token[0])
    yield word, rf"$\mathrm{{{maths}}}$" if marked else None
