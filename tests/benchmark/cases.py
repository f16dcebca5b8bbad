"""The cases of the default part, in the order in which they run, and the selections that `--only` makes of them."""

from .load import MANY, Case
from .peers import FASTMCP, PEER

NGINX, LANGO, LANGO_CATALOG, LANGO_PENDING = "nginx", "lango", "lango-catalog", "lango-pending"
NGINX_WORKING, LANGO_WORKING = "nginx-working", "lango-working"
OTHERS = (NGINX, PEER, FASTMCP)

READ, PAY = Case(LANGO, "read", MANY), Case(LANGO, "pay", MANY)
WORKING_READ, WORKING_PAY = Case(LANGO_WORKING, "read", MANY), Case(LANGO_WORKING, "pay", MANY)
LARGE_READ, PAY_WITH_PENDING = Case(LANGO, "large", MANY), Case(LANGO_PENDING, "pay", MANY)
CATALOG_READ, CATALOG_LIST = Case(LANGO_CATALOG, "read", MANY), Case(LANGO_CATALOG, "list", 1)

# Cases that a ratio compares stand side by side, so that the machine drifts little between them.
SIDE_BY_SIDE = (FASTMCP, PEER, NGINX, LANGO)
READS = [Case(contender, "read", connections) for connections in (1, MANY) for contender in SIDE_BY_SIDE]
PAYMENTS = [Case(contender, "pay", connections) for connections in (1, MANY) for contender in SIDE_BY_SIDE]
WORKING = [Case(NGINX_WORKING, "read", MANY), WORKING_READ, Case(NGINX_WORKING, "pay", MANY), WORKING_PAY]
WORKING_ALONE = [Case(NGINX_WORKING, "pay", 1), Case(LANGO_WORKING, "pay", 1)]

# Other cases follow each run of working payments, and fill the wait for its status checks.
CASES = [*WORKING, *READS, LARGE_READ, CATALOG_READ, CATALOG_LIST, *WORKING_ALONE, *PAYMENTS]
SELECTIONS = {
    "headline": [*WORKING, Case(NGINX, "read", MANY), READ, Case(NGINX, "pay", MANY), PAY],
    "working": [*WORKING, *WORKING_ALONE],
    "read": [*READS, LARGE_READ],
    "pay": PAYMENTS,
    "catalog": [READ, CATALOG_READ, CATALOG_LIST],
    "pending": [Case(name, "pay", connections) for connections in (1, MANY) for name in (LANGO, LANGO_PENDING)],
}
