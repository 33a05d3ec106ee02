"""Draws the purchase orders. The tick is two strokes, so extracted text cannot tell which box has it."""

from pathlib import Path

from fpdf import FPDF

BOXES = ("Approved", "Rejected", "On hold")
ORDERS = {
    "301": ("Millbrook Flour", [("Flour, sack", 8, 30), ("Yeast, box", 2, 12)], "Approved"),
    "302": ("Hilltop Dairy", [("Butter, kg", 20, 9)], "Rejected"),
    "303": ("Paper and Twine", [("Bags, hundred", 5, 13), ("Twine, roll", 3, 4)], "On hold"),
    "304": ("Oven Works", [("Door seal", 1, 92)], "Approved"),
}


def draw(number: str, supplier: str, items: list[tuple[str, int, int]], ticked: str) -> bytes:
    pdf = FPDF(format="A5")
    pdf.add_page()
    pdf.set_font("Helvetica", size=11)
    pdf.multi_cell(0, 8, f"Purchase order {number}\nSupplier: {supplier}", new_x="LMARGIN")
    with pdf.table([("Description", "Quantity", "Price"), *(tuple(map(str, item)) for item in items)]):
        pass
    pdf.multi_cell(0, 8, f"Total: {sum(count * price for _, count, price in items)}\nApproval", new_x="LMARGIN")
    for column, label in enumerate(BOXES):
        x, y = 12 + 40 * column, pdf.get_y() + 2
        pdf.rect(x, y, 5, 5)
        pdf.text(x + 7, y + 4, label)
        if label == ticked:
            pdf.polyline([(x + 1, y + 2.5), (x + 2.2, y + 4.2), (x + 4.4, y + 0.6)])
    return bytes(pdf.output())


if __name__ == "__main__":
    for number, order in ORDERS.items():
        (Path(__file__).parent / "orders" / f"po-{number}.pdf").write_bytes(draw(number, *order))
