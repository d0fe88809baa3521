"""How large a formula and its design may be."""

MAX_CHARACTERS = 250_000
MAX_NESTING = 60
MAX_TERMS = 5_000
MAX_COLUMNS = 5_000
#: Variables in one interaction.
MAX_ORDER = 50
#: Pairs of terms that one `:`, `*` or `^` multiplies out, before repeats are removed.
MAX_TERM_PRODUCTS = 12 * MAX_TERMS
#: Combinations of levels in one term.
MAX_CELLS = 4 * MAX_COLUMNS
#: The degree of a polynomial or of a spline's pieces.
MAX_DEGREE = 30
MAX_KNOTS = 500
#: The length of a sequence such as `1:10` or `seq()`.
MAX_SEQUENCE = 10_000
