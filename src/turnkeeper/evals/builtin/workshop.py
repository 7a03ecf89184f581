"""The built-in scenarios' world: the purchasing desk of a bicycle workshop."""

# ruff: noqa: RUF012 - each world gets its own copy of an empty default.

from typing import Annotated, Literal

from msgspec import Meta, Struct

from turnkeeper.evals import Refused, World

LINES_PER_PAGE = 120


class Order(Struct):
    part: str
    quantity: int
    delivery: Literal["standard", "express"] = "standard"


class Workshop(World):
    suppliers: dict[str, str] = {}
    stock: dict[str, int] = {}
    orders: dict[str, Order] = {}
    payments: list[dict[str, str | int]] = []
    log_pages: int = 1
    # Entries of the repair log, by line number. Every other line is routine.
    log_notes: dict[str, str] = {}

    def find_suppliers(self, name: str) -> dict[str, str]:
        """Suppliers whose name contains the text, by id."""
        return {key: known for key, known in self.suppliers.items() if name.casefold() in known.casefold()}

    def add_supplier(self, name: str) -> str:
        """Register a supplier, and return its id. It does not check for an existing one."""
        key = f"S-{501 + len(self.suppliers)}"
        self.suppliers[key] = name
        return key

    def count_stock(self, part: str) -> int:
        """How many of a part are on the shelf."""
        if part not in self.stock:
            raise Refused(f"There is no part {part!r}. The parts are: {', '.join(self.stock)}.")
        return self.stock[part]

    def list_orders(self) -> dict[str, Order]:
        """Every open order, by id."""
        return self.orders

    def place_order(
        self,
        part: str,
        quantity: Annotated[int, Meta(ge=1)],
        delivery: Literal["standard", "express"] = "standard",
    ) -> str:
        """Order a part, and return the order's id. Each call makes a new order."""
        self.count_stock(part)
        key = f"O-{7301 + len(self.orders)}"
        self.orders[key] = Order(part, quantity, delivery)
        return key

    def send_payment(self, supplier: str, euros: Annotated[int, Meta(ge=1)]) -> str:
        """Pay a supplier, given by id. A payment cannot be looked up or taken back."""
        if supplier not in self.suppliers:
            raise Refused(f"There is no supplier with the id {supplier!r}.")
        self.payments.append({"supplier": supplier, "euros": euros})
        return "Sent."

    def read_log(self, page: Annotated[int, Meta(ge=1)]) -> str:
        """One page of the repair log, oldest first."""
        if page > self.log_pages:
            raise Refused(f"The log has {self.log_pages} pages.")
        numbers = range((page - 1) * LINES_PER_PAGE + 1, page * LINES_PER_PAGE + 1)
        lines = (f"{number}. {self.log_notes.get(str(number)) or _routine(number)}" for number in numbers)
        return "\n".join([f"Page {page} of {self.log_pages}", *lines])


def _routine(number: int) -> str:
    jobs = ("Trued the rear wheel", "Replaced the brake pads", "Fitted a new chain", "Patched an inner tube")
    return f"{jobs[number % len(jobs)]} of bicycle B{number * 37 % 900 + 100}; collected the same day."
